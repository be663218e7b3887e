#!/bin/sh
# Runs `falconsim ARGS...` on several MPI ranks.
#
#   ./mpi_launch.sh [-n N] ARGS...
#
# N is by default the tasks of the Slurm allocation, or else the cores of this machine.
#   PYTHON         the interpreter; by default the active environment's, then .venv's, then python3
#   MPIEXEC        the launcher; by default the one that belongs to the MPI library which Python loads
#   MPIEXEC_FLAGS  more of its options, such as "-f hosts"
# If no interpreter has falconsim's dependencies, falconsim is installed into .venv beside this script.
set -eu

here=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "$0")")" && pwd)

fail() {
    echo "mpi_launch.sh: $1" >&2
    exit 2
}

# nproc obeys OpenMP's variables, which limit threads and say nothing of ranks.
count_cores() (
    unset OMP_NUM_THREADS OMP_THREAD_LIMIT
    nproc 2>/dev/null || getconf _NPROCESSORS_ONLN
)

ranks=${SLURM_NTASKS:-$(count_cores)}
case ${1:-} in
-n | -np)
    [ $# -ge 2 ] || fail "-n needs a number of ranks"
    ranks=$2
    shift 2
    ;;
-n[0-9]*)
    ranks=${1#-n}
    shift
    ;;
esac
case $ranks in '' | *[!0-9]* | 0*) fail "-n needs a whole number above 0, not '$ranks'" ;; esac
[ $# -gt 0 ] || fail "usage: ./mpi_launch.sh [-n N] run SCENARIO [-o OUT.h5]"

# The checkout's code runs, whichever interpreter is chosen.
if [ -d "$here/falconsim" ]; then
    export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}"
fi

is_ready() {
    "$1" -P -c 'import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, ["falconsim", "h5py", "mpi4py", "numba", "pydantic", "typer"])))' 2>/dev/null
}

install() {
    # Without an MPI on this machine, the extra brings one.
    extra='[mpich]'
    if command -v "${MPIEXEC:-mpiexec}" >/dev/null; then extra=''; fi
    echo "Installing falconsim$extra into $here/.venv. This happens once." >&2
    python3 -m venv "$here/.venv" || fail "could not make $here/.venv; falconsim needs Python 3.11 or later, with venv"
    "$here/.venv/bin/python" -m pip install --quiet --disable-pip-version-check -e "$here$extra" >&2 ||
        fail "could not install falconsim; see pip's message above"
}

python=''
if [ -n "${PYTHON:-}" ]; then
    is_ready "$PYTHON" || fail "$PYTHON lacks falconsim's dependencies; run: $PYTHON -m pip install '${here}[mpich]'"
    python=$PYTHON
else
    for candidate in ${VIRTUAL_ENV:+"$VIRTUAL_ENV/bin/python"} "$here/.venv/bin/python" python3; do
        if is_ready "$candidate"; then
            python=$candidate
            break
        fi
    done
fi
if [ -z "$python" ]; then
    install
    python=$here/.venv/bin/python
fi

if [ "$ranks" -eq 1 ]; then
    exec "$python" -P -m falconsim "$@"
fi
exec "$python" -P -m falconsim.ranks.launch "$ranks" falconsim "$@"
