"""What a scenario's [network] table decides for all ports and flows alike."""

import inspect
from typing import Any

from falconsim.errors import InputError, warn
from falconsim.kernels import layout
from falconsim.kernels.congestion.api import MAX_TRACKED_ENTROPIES, BytePerEntropy
from falconsim.kernels.jit.tables import dtype_of
from falconsim.kernels.layout import HEADER_BYTES, NEVER, NONE, Rules
from falconsim.kernels.plugins.plugin import PlugIns
from falconsim.kernels.plugins.roles import ROLES
from falconsim.scenario.network import Network
from falconsim.scenario.scenario import Scenario
from falconsim.units import US

_NACK_GAP_PS = 500 * US
_COALESCED_PACKETS = 64  # Linux's software RoCE asks for an acknowledgement so often.
_ULTRA_ETHERNET_HEADER_BYTES = 64
_WINDOWS = {
    "own": layout.OWN_WINDOW,
    "none": layout.NO_WINDOW,
    "fixed": layout.FIXED_WINDOW,
    "variable": layout.VARIABLE_WINDOW,
}


def make_rules(scenario: Scenario, plugins: PlugIns, classes: int) -> Any:
    """Return the rules. Those that depend on the fabric are left for the caller to set."""
    network, control = scenario.network, plugins.congestion_control
    _check_combination(network, plugins)
    _check_hooks(plugins)
    traits, window = control.traits, _WINDOWS[network.window or control.traits.window]
    least_bytes = _ULTRA_ETHERNET_HEADER_BYTES * network.is_ultra_ethernet
    needs_each_ack = traits.each_ack or window != layout.NO_WINDOW or network.sprays or network.receiver_credits
    return Rules.rows(
        1,
        payload_bytes=network.payload_bytes,
        header_bytes=max(HEADER_BYTES, least_bytes) + traits.data_option_bytes,
        ack_bytes=max(traits.ack_bytes, least_bytes),
        classes=classes,
        window=window,
        window_slack_bytes=(network.payload_bytes - 1) * (traits.whole_packets and window == layout.OWN_WINDOW),
        ack_every=min(network.ack_every or (1 if needs_each_ack else _COALESCED_PACKETS), NEVER),
        nvlink_ack_every=min(network.ack_every or _COALESCED_PACKETS, NEVER),
        notice_gap_ps=0 if network.sprays else control.parameter("notice_gap_ps"),
        wake_gap_ps=max(1, traits.wake_gap_ps),
        nack_gap_ps=_NACK_GAP_PS,
        retries=NONE if network.retries is None else network.retries,
        entropies=network.entropies * network.sprays,
        stamp_byte_unit=traits.stamps * max(1, 128 * network.stamp_rounding),
        stamp_queue_unit=max(1, 80 * network.stamp_rounding),
        sample_gap_ps=scenario.telemetry.interval_ps,
        samples_queues=scenario.telemetry.queues,
        tallies=scenario.telemetry.throughput,
        rebases=traits.shifts and not network.sprays,
        draws_per_operation=network.randomness == "per-operation",
        state_words=len(control.state_kinds) + len(plugins.path_selection.state_kinds),
        path_word=len(control.state_kinds),
        credit_words=len(plugins.receiver_credits.state_kinds),
        hop_words=len(plugins.routing.state_kinds),
        mark_words=len(plugins.marking.state_kinds),
        pfc=network.pfc,
        trimming=network.trimming,
        selective=network.recovery == "selective",
        ultra_ethernet=network.is_ultra_ethernet,
        counts_acks=network.is_ultra_ethernet and network.recovery == "selective",
        credits=bool(network.receiver_credits),
        routes_by_hook=plugins.routing.acts,
        tells_loads=plugins.routing.traits.loads,
        reads_entropy=control.is_own,
        marks_always=plugins.marking.is_own,
        marks_only=traits.marks_only,
        strict_priority=network.class_scheduling == "strict",
        acks_pausable=traits.acks_pausable if network.acks_pausable is None else network.acks_pausable,
        paced=network.pacing,
        retimed=traits.retimed and network.pacing,
        controlled=control.acts or window in (layout.FIXED_WINDOW, layout.VARIABLE_WINDOW),
        state_shifts=traits.shifts and not traits.stamps,
        fabric_recurs=not (network.sprays or network.receiver_credits or plugins.marking.is_own),
    )


def frame_bytes(rules: Any) -> int:
    """Return the size of the largest frame."""
    return int(max(rules["payload_bytes"][0] + rules["header_bytes"][0], rules["ack_bytes"][0]))


def _check_hooks(plugins: PlugIns) -> None:
    """Refuse a hook of a role that its file is not chosen for, since it would never run."""
    all_hooks = {hook for role in ROLES.values() for hook in role.hooks}
    for plugin in (each for each in plugins if each.is_own):
        chosen = {hook for each in plugins if each.name == plugin.name for hook in ROLES[each.key].hooks}
        for hook in sorted(all_hooks & vars(plugin.module).keys() - chosen):
            code = getattr(inspect.unwrap(getattr(plugin.module, hook)), "__code__", None)
            if code and plugin.source and plugin.source.count(f"{hook}(") == 1:  # Otherwise it is a helper.
                raise InputError(
                    f"{plugin.name}:{code.co_firstlineno}: {hook} would never run; the hooks of "
                    f"network.{plugin.key} are {', '.join(ROLES[plugin.key].hooks)}"
                )


def _check_combination(network: Network, plugins: PlugIns) -> None:
    """Refuse settings that cannot work together, and warn of those that undo each other."""
    state = plugins.path_selection.module.State.dtype
    if network.entropies > MAX_TRACKED_ENTROPIES and dtype_of(BytePerEntropy) in [state[name] for name in state.names]:
        raise InputError(
            f"network.entropies: {network.path_selection} keeps state for {MAX_TRACKED_ENTROPIES:,} at most"
        )
    if network.sprays and network.recovery == "go-back-n":
        warn('many entropies reorder packets, and go-back-N discards those; set network.recovery = "selective"')
    if network.sprays and network.routing != "ecmp":
        warn(f'with routing = "{network.routing}", switches ignore the entropy of data; set network.routing = "ecmp"')
    if (
        network.path_selection == "fixed"
        and "entropies" in network.model_fields_set
        and network.entropies not in (1, 64)
    ):
        warn('network.entropies has no effect on a fixed path; set network.path_selection = "oblivious" or "reps"')
    if network.path_selection != "fixed" and network.entropies == 1:
        warn("one entropy gives a fixed path, whatever the path selection; raise network.entropies")
    if network.ecn is False and (network.path_selection in ("reps", "bitmap") or plugins.marking.is_own):
        warn("nothing is marked, so the chosen path selection or marking cannot act; remove network.ecn = false")
    if network.receiver_credits and not network.pfc and not network.trimming:
        warn("without trimming, a receiver never learns of the demand in a dropped packet; set network.trimming = true")
