"""A checkout works in the environments that it is unpacked into."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_script_counts_cores_whatever_openmp_is_told(tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho "$@"\n')
    python.chmod(0o755)
    plain = {"PATH": os.environ["PATH"], "PYTHON": str(python)}
    said = [
        subprocess.check_output([ROOT / "mpi_launch.sh", "keys"], env=plain | limits)
        for limits in ({}, {"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "999"}, {"OMP_THREAD_LIMIT": "1"})
    ]
    assert len(set(said)) == 1


@pytest.mark.parametrize("links_become_files", [False, True])
def test_a_checkout_without_links_imports_and_lists_every_package(tmp_path, links_become_files):
    for name in ("falconsim", "kernels", "topologies"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("kernels", "topologies", "*.pyc"))
    if links_become_files:
        for name in ("kernels", "topologies"):
            (tmp_path / "falconsim" / name).write_text(f"../{name}")
    program = (
        "import importlib.util, runpy, setuptools\n"
        "print(importlib.util.find_spec('falconsim.topologies').origin)\n"
        "setuptools.setup = lambda packages, package_dir: print(*packages)\n"
        f"runpy.run_path({str(ROOT / 'setup.py')!r})"
    )
    origin, *packages = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert Path(origin) == tmp_path / "topologies/__init__.py"
    assert {"falconsim.topologies", "falconsim.kernels.core", "falconsim.results.report"} <= set(packages)
