"""The ranks of this run. One rank needs no MPI."""

import functools
import os
import sys
from dataclasses import dataclass
from typing import Any, NoReturn

from falconsim.errors import InputError

OWN_SIZE_VARIABLE = "FALCONSIM_LAUNCHED"
"""Set for the ranks that falconsim starts. Under a wrong launcher, each would otherwise start ranks of its own."""
_SIZE_VARIABLES = (OWN_SIZE_VARIABLE, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_SET_BY_SRUN = ("SLURM_STEP_NUM_TASKS", "PMI_SIZE", "PMIX_RANK")
_SET_BY_MPIEXEC = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    comm: Any = None
    objects: Any = None
    """A communicator for tasks and their outcomes, which carries objects of any size."""

    def abort(self, message: str, status: int) -> NoReturn:
        """End every rank: one that merely exits would leave the others waiting."""
        if message:
            print(message, file=sys.stderr, flush=True)
        if self.size > 1:
            self.comm.Abort(status)
        sys.exit(status)


@functools.cache
def world() -> World:
    """Return the ranks of this run, after checking that the launcher and the library belong together."""
    variables = _launch_variables()
    launched = next((int(variables[name]) for name in _SIZE_VARIABLES if name in variables), None)
    if launched == 1 or (launched is None and "PMIX_RANK" not in variables):
        return World()
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        raise InputError(f"no MPI library was found; load your site's, or install falconsim[mpich] ({error})") from None
    comm = MPI.COMM_WORLD
    if launched and comm.size != launched:
        library = " ".join(MPI.Get_library_version().split()[:4])
        raise InputError(
            f"the launcher started {launched} ranks but the MPI library ({library}) sees {comm.size}; "
            "use the mpiexec that belongs to that library"
            + (", or unset SLURM_STEP_NUM_TASKS to run on one rank" if is_first_slurm_task() else "")
        )
    return World(comm.rank, comm.size, comm.Dup(), pkl5.Intracomm(comm.Dup()))


def under_open_mpi() -> bool:
    """Return whether Open MPI's launcher started this process."""
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def is_first_slurm_task() -> bool:
    """Return whether this process is, or descends from, task 0 of an srun, with no mpiexec in between."""
    return os.environ.get("SLURM_PROCID") == "0" and not any(name in os.environ for name in _SET_BY_MPIEXEC)


def _launch_variables() -> dict[str, str]:
    """Return the environment, less what only says how a shell was started.

    A command typed into the shell of `srun -n4 --pty` inherits the step's size, but no other task runs it.
    """
    variables = dict(os.environ)
    is_task = variables.get("SLURM_TASK_PID") == str(os.getpid())
    if is_first_slurm_task() and "SLURM_PTY_PORT" in variables and not is_task:
        return {name: value for name, value in variables.items() if name not in _SET_BY_SRUN}
    if "SLURM_PROCID" not in variables:  # Every task has one.
        variables.pop("SLURM_STEP_NUM_TASKS", None)
    return variables
