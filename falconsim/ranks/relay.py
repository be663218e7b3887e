"""Stopping ranks gently under Open MPI.

Its launcher answers Ctrl-C or SIGTERM by killing the ranks within two seconds, and drops what they print. But it
passes SIGUSR1 and SIGUSR2 on and keeps running, so those two carry the request to stop.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

CARRIERS = {signal.SIGINT: signal.SIGUSR1, signal.SIGTERM: signal.SIGUSR2}
"""The signal that reaches the ranks in place of each."""
RELAY_VARIABLE = "FALCONSIM_RELAYED"
"""Set for ranks that are asked to stop in this way."""

_PR_SET_PDEATHSIG = 1


def run_and_relay(words: list[str], variables: dict[str, str]) -> int:
    """Run Open MPI's launcher out of the terminal's reach, pass signals on to it, and return the exit status."""
    heard: list[signal.Signals] = []
    launcher = subprocess.Popen(
        words, env=variables | {RELAY_VARIABLE: "1"}, start_new_session=True, preexec_fn=_end_with_parent
    )

    def ask_to_stop(number: int, _: object) -> None:
        heard.append(signal.Signals(number))
        launcher.send_signal(CARRIERS[heard[-1]])

    def suspend(*_: object) -> None:
        launcher.send_signal(signal.SIGTSTP)
        os.kill(os.getpid(), signal.SIGSTOP)
        launcher.send_signal(signal.SIGCONT)

    signal.set_wakeup_fd(-1)  # The command's own watcher of signals would end this process at once.
    for number in CARRIERS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, ask_to_stop)
    signal.signal(signal.SIGTSTP, suspend)
    status = launcher.wait()
    if heard and status:
        return 128 + heard[0]
    return status if status >= 0 else 128 - status


def _end_with_parent() -> None:
    """Have Linux send this process SIGTERM when its parent dies, so that no ranks outlive a killed command."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
