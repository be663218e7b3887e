"""Starting ranks, with the launcher that belongs to the MPI library: python -m falconsim.ranks.launch N MODULE ARGS"""

import numbers
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from falconsim.errors import InputError
from falconsim.ranks.relay import run_and_relay
from falconsim.ranks.world import OWN_SIZE_VARIABLE, world

_NAMES = ("mpiexec", "mpiexec.openmpi", "mpiexec.mpich", "mpiexec.hydra", "mpirun")
_OTHER_HOSTS = ("MPIEXEC", "MPIEXEC_FLAGS", "SLURM_JOB_ID", "PBS_NODEFILE", "LSB_JOBID")
_MOST_FOR_A_CORE = 8


def must_start(ranks: int | None) -> bool:
    """Return whether so many ranks are still to be started. None asks for those that are running."""
    if ranks is None:
        return False
    if isinstance(ranks, bool) or not isinstance(ranks, numbers.Integral) or ranks < 1:
        raise InputError(f"the number of ranks should be a whole number above 0, not {ranks!r}")
    if (running := world().size) > 1 and ranks != running:
        raise InputError(f"a launcher has started {running} ranks, but this asks for {ranks}; leave out one of the two")
    cores = os.cpu_count() or 1
    if ranks > max(running, _MOST_FOR_A_CORE * cores) and not any(map(os.environ.get, _OTHER_HOSTS)):
        raise InputError(f"{ranks:,} ranks would swamp the {cores} cores here; for more hosts, set MPIEXEC_FLAGS")
    return ranks > running


def environment(ranks: int) -> dict[str, str]:
    """Return the variables with which new ranks import what this process does, and know how many they are."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), OWN_SIZE_VARIABLE: str(ranks)}


def become_launcher(ranks: int, arguments: list[str], variables: dict[str, str]) -> NoReturn:
    """Start the ranks, and end with the launcher's exit status. `arguments` follow `python -m`."""
    try:
        words = _command(ranks, arguments)
    except InputError as error:
        refuse(error)
    if _is_open_mpi(words[0]):
        sys.exit(run_and_relay(words, variables))
    os.execvpe(words[0], words, variables)


def refuse(error: InputError) -> NoReturn:
    """Print the error and exit, before any rank exists."""
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)


def _command(ranks: int, arguments: list[str]) -> list[str]:
    """Return the launcher's command line."""
    open_mpi = _library_is_open_mpi()
    launcher = shlex.split(os.environ.get("MPIEXEC", "")) or [_find_launcher(open_mpi)]
    if not shutil.which(launcher[0]):
        raise InputError(f"MPIEXEC names {launcher[0]}, which is not a program")
    # Open MPI counts cores, not hardware threads, and refuses to start more ranks than that unless told.
    flags = ["--oversubscribe"] if open_mpi and _is_open_mpi(launcher[0]) else []
    flags += shlex.split(os.environ.get("MPIEXEC_FLAGS", ""))
    return [*launcher, *flags, "-n", str(ranks), sys.executable, "-P", "-m", *arguments]


def _library_is_open_mpi() -> bool:
    """Return whether Python loads Open MPI. The other libraries descend from MPICH, and share its launcher."""
    import mpi4py

    mpi4py.rc.initialize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise InputError("no MPI library was found; load your site's, or install falconsim[mpich]") from None
    return "Open MPI" in MPI.Get_library_version()


def _find_launcher(open_mpi: bool) -> str:
    """Return the first launcher that belongs to the library."""
    for launcher in _launchers():
        if _is_open_mpi(launcher) == open_mpi:
            return launcher
    library = "Open MPI" if open_mpi else "MPICH"
    raise InputError(f"Python loads {library}, but its mpiexec is not on the PATH; add it, or set MPIEXEC")


def _launchers() -> Iterator[str]:
    """Yield every launcher beside Python or on the PATH."""
    for folder in (str(Path(sys.executable).parent), *os.get_exec_path()):
        yield from filter(None, (shutil.which(name, path=folder) for name in _NAMES))


def _is_open_mpi(launcher: str) -> bool:
    """Return whether a launcher is Open MPI's."""
    version = subprocess.run([launcher, "--version"], capture_output=True, check=False).stdout
    return b"Open MPI" in version or b"OpenRTE" in version


if __name__ == "__main__":
    become_launcher(int(sys.argv[1]), sys.argv[2:], dict(os.environ))
