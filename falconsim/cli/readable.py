"""A run's summary, for people."""

from collections.abc import Mapping
from typing import Any

from falconsim.cli.terminal import counted, printable, table
from falconsim.units import show_bytes, show_time

_JOBS_SHOWN = 20


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    jobs, cut = summary["jobs"], "" if summary["stopped_ps"] is None else ", when the run was stopped"
    drafted = " (draft)" * (summary["fidelity"] == "draft")
    lines = [f"Simulated time {show_time(summary['simulated_time_ps'])}{drafted}{cut}"]
    for job in jobs[:_JOBS_SHOWN]:
        lines += ["", *_job_lines(job)]
    if len(jobs) > _JOBS_SHOWN:
        lines += ["", f"{len(jobs) - _JOBS_SHOWN:,} more jobs are listed by --json."]
    return [*lines, "", *table(_totals(summary), left=2), *(f"Note: {printable(note)}" for note in summary["notes"])]


def _totals(s: Mapping[str, Any]) -> list[tuple[str, str]]:
    traffic = [counted(s["operations"], "operation"), counted(s["messages"], "message")]
    troubles = {
        "ECN mark": "ecn_marks",
        "fabric pause": "fabric_pauses",
        "drop": "drops",
        "retransmission": "retransmissions",
    }
    nvlink = f"{counted(s['nvlink_pauses'], 'pause')}, which are its flow control and not the fabric's congestion"
    congestion = [
        counted(s[key], thing) + f" ({s.get('trims', 0):,} trimmed)" * bool(key == "drops" and s.get("trims"))
        for thing, key in troubles.items()
    ]
    return [
        ("Traffic", ", ".join([*traffic, f"{show_bytes(s['bytes_delivered'])} delivered"])),
        ("Congestion", ", ".join([*congestion, f"longest queue {show_bytes(s['peak_queue_bytes'])}"])),
        *([("NVLink", nvlink)] if s["nvlink_pauses"] else []),
        ("Packet-hops", f"{s['packet_hops']:,} modelled, {s['packet_hops_executed']:,} executed"),
        ("Sub-tasks", f"{s['subtasks']:,}, of which {s['subtasks_executed']:,} executed"),
        ("Wall time", f"{s['wall_s']:.2f} s on {counted(s['ranks'], 'rank')}"),
        ("Digest", s["digest"]),
    ]


def _job_lines(job: Mapping[str, Any]) -> list[str]:
    end = "unfinished" if job["end_ps"] < 0 else show_time(job["end_ps"])
    span = "never began" if job["start_ps"] < 0 else f"{show_time(job['start_ps'])} to {end}"
    lines = [f"Job {printable(job['name'])}: {span}"]
    kinds = {
        "step_ps": _training_lines,
        "busbw_GBps": _collective_lines,
        "dispatch_ps": _dispatch_lines,
        "flows": _flow_lines,
        "requests": _serving_lines,
    }
    for key, describe in kinds.items():
        if key in job:
            lines += [f"  {line}" for line in describe(job)]
    return lines


def _training_lines(job: Mapping[str, Any]) -> list[str]:
    bubble, exposed = job["bubble"], job["exposed_communication"]
    active = job["active_parameters"]
    return [
        f"{_millions(job['parameters'])} parameters" + (f", {_millions(active)} active for a token" if active else ""),
        f"Step {show_time(job['step_ps'])}: compute {1 - bubble - exposed:.1%}, bubble {bubble:.1%}, "
        f"exposed communication {exposed:.1%}",
        f"{job['tokens_per_s']:,.0f} tokens/s, MFU {job['mfu']:.1%}, "
        f"{show_bytes(job['memory_bytes'])} on the fullest GPU{'' if job['fits'] else ', which does not fit'}",
    ]


def _millions(count: int) -> str:
    return f"{count / 1e9:,.2f} billion" if count >= 1e9 else f"{count / 1e6:.4g} million"


def _collective_lines(job: Mapping[str, Any]) -> list[str]:
    limits = {"upper_bound_GBps": "the cut-set upper bound", "packing_GBps": "the packing's rate"}
    shares = [
        f"{job['algbw_GBps'] / job[key]:.1%} of {name}, {job[key]:.4g} GB/s"
        for key, name in limits.items()
        if key in job
    ]
    return [
        f"{show_time(job['time_ps'])} each: algorithm bandwidth {job['algbw_GBps']:.4g} GB/s, "
        f"bus bandwidth {job['busbw_GBps']:.4g} GB/s ({job['algorithm']}, protocol {job['protocol']})",
        *([f"Algorithm bandwidth is {', and '.join(shares)}"] if shares else []),
    ]


def _dispatch_lines(job: Mapping[str, Any]) -> list[str]:
    return [f"Dispatch {show_time(job['dispatch_ps'])}, combine {show_time(job['combine_ps'])}"]


def _serving_lines(job: Mapping[str, Any]) -> list[str]:
    titles = {"ttft": "First token (TTFT)", "tpot": "Mean later token (TPOT)", "itl": "Each later token (ITL)"}
    figures = ("mean", "p50", "p95", "p99", "max")
    rows: list[list[object]] = [
        [
            title,
            *(show_time(job[f"{name}_{figure}_ps"]) for figure in figures),
            f"{job[share]:.1%}" if (share := f"{name}_network_share") in job else "",
        ]
        for name, title in titles.items()
        if f"{name}_mean_ps" in job
    ]
    objectives = f"{job['within_objective']:.1%} within the objectives, or {job['goodput_per_s']:,.2f} requests/s"
    loads = {pool: job[f"{pool}_load"] for pool in ("prefill", "decode") if f"{pool}_load" in job}
    if max(loads.values(), default=0) > 1:
        objectives = (
            f"Overloaded: the objectives cannot be kept at this rate, though {job['within_objective']:.1%} "
            "of these requests met them"
        )
    offered = ", ".join(f"{load:.0%} of the {pool} pool's capacity" for pool, load in loads.items())
    return [
        f"{job['requests_finished']:,} of {counted(job['requests'], 'request')} finished: "
        f"{job['requests_per_s']:,.2f} requests/s, {job['output_tokens_per_s']:,.0f} output tokens/s",
        *(table([["Time", *figures, "network"], *rows]) if rows else []),
        objectives,
        *([f"Offered load: {offered}"] if loads else []),
        f"{show_bytes(job['kv_bytes'])} of KV cache sent; "
        f"{job['cached_tokens'] / job['prompt_tokens']:.1%} of prompt tokens were cached",
        f"Batches decided in {job['passes']} {'pass' if job['passes'] == 1 else 'passes'}, drift {job['drift']:.1%}",
    ]


def _flow_lines(job: Mapping[str, Any]) -> list[str]:
    unfinished = job["flows"] - job["flows_finished"]
    rows: list[list[object]] = [["Size", "Flows", "FCT p50", "p99", "max", "Slowdown p50", "p95", "p99", "max"]]
    for row in job["by_size"]:
        sizes = " to ".join(dict.fromkeys(show_bytes(row[end]) for end in ("min_bytes", "max_bytes")))
        times = (show_time(row[f"fct_{name}_ps"]) for name in ("p50", "p99", "max"))
        slowdowns = (f"{row[f'slowdown_{name}']:.2f}" for name in ("p50", "p95", "p99", "max"))
        rows.append([sizes, row["flows"], *times, *slowdowns])
    lines = table(rows) if job["by_size"] else []
    return lines + ([f"{unfinished:,} of {job['flows']:,} flows did not finish."] if unfinished else [])
