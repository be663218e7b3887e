"""Work that a script or a notebook hands to ranks started for it, while the caller stays outside MPI.

The work and its outcome travel as files in a private folder. Progress and warnings are marked lines of output.
"""

import json
import pickle
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from typing import Any, TypeVar

from falconsim.errors import InputError, InputWarning, SimulationError, warn
from falconsim.ranks import launch, lead
from falconsim.ranks.world import world

T = TypeVar("T")
Report = Callable[..., None]

_MARK = "falconsim-event "
_REPORT_S, _GRACE_S = 0.1, 5.0
_LINES_QUOTED = 12


def run_in_subprocess(ranks: int, work: Callable[[Report], T], report: Report | None) -> T:
    """Start ranks, and have their rank 0 call `work` with a function that passes numbers on to `report`.

    The work must pickle.
    """
    with tempfile.TemporaryDirectory(prefix="falconsim-") as folder:
        Path(folder, "work").write_bytes(pickle.dumps(work))
        # The search for a launcher loads MPI, so it too gets a process of its own.
        words = [sys.executable, "-P", "-m", launch.__name__, str(ranks), __name__, folder]
        status, said = _follow(words, launch.environment(ranks), report)
        if not Path(folder, "outcome").exists():
            last_words = " ".join(filter(None, (line.strip(" =\n") for line in said[-_LINES_QUOTED:])))
            if status == 2:
                raise InputError(last_words.removeprefix("error: "))
            raise SimulationError(f"the ranks ended with status {status} and no result. {last_words}")
        value, error = pickle.loads(Path(folder, "outcome").read_bytes())
    if error:
        raise error
    return value


def _follow(words: list[str], environment: dict[str, str], report: Report | None) -> tuple[int, list[str]]:
    """Run the launcher, and return its exit status and unmarked lines.

    If the caller is interrupted, the ranks end too.
    """
    said = []
    with Popen(words, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=environment, errors="replace") as launcher:
        try:
            for line in launcher.stdout or ():
                _, marked, event = line.partition(_MARK)
                if not marked:
                    said.append(line)
                    sys.stderr.write(line)
                elif isinstance(content := json.loads(event), str):
                    warn(content)
                elif report:
                    report(*content)
        except BaseException:
            launcher.terminate()
            try:
                launcher.communicate(timeout=_GRACE_S)
            except TimeoutExpired:
                launcher.kill()
            raise
    return launcher.returncode, said


def _tell(content: Any) -> None:
    """Print a marked line for the caller."""
    sys.stdout.write(f"{_MARK}{json.dumps(content, default=int)}\n")
    sys.stdout.flush()


def _carry_out(folder: Path) -> None:
    """Do the work that the folder holds, and leave its outcome there."""
    due_s = 0.0

    def report(*figures: int) -> None:
        """Pass figures on to the caller, but not too often."""
        nonlocal due_s
        if time.monotonic() >= due_s:
            due_s = time.monotonic() + _REPORT_S
            _tell(figures)

    usual = warnings.showwarning
    warnings.showwarning = lambda text, kind, *rest: (
        _tell(str(text)) if kind is InputWarning else usual(text, kind, *rest)
    )
    outcome: tuple[Any, Exception | None]
    try:
        outcome = pickle.loads((folder / "work").read_bytes())(report), None
    except (InputError, SimulationError, OSError, MemoryError) as error:
        outcome = None, error
    (folder / "unfinished").write_bytes(pickle.dumps(outcome))
    (folder / "unfinished").rename(folder / "outcome")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The caller hears Ctrl-C too, and it alone should say so.
    try:
        world()
    except InputError as refusal:
        launch.refuse(refusal)
    lead(lambda: _carry_out(Path(sys.argv[1])))
