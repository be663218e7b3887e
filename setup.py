"""Lists the packages to install. All other settings are in pyproject.toml.

kernels/ and topologies/ are reached through links in falconsim/. A zip may have lost those, and then the two folders
are installed from where they lie.
"""

from pathlib import Path

from setuptools import find_namespace_packages, setup

packages = find_namespace_packages(include=["falconsim", "falconsim.*"])
folders = {"falconsim": "falconsim"}
for name in ("kernels", "topologies"):
    if not Path("falconsim", name, "__init__.py").is_file():
        packages += [f"falconsim.{package}" for package in find_namespace_packages(include=[name, f"{name}.*"])]
        folders[f"falconsim.{name}"] = name

setup(packages=packages, package_dir=folders)
