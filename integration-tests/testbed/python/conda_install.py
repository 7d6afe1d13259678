"""Installs conda-forge packages: conda_install.py PREFIX CACHE SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: str, cache: Path, specs: list[str]) -> None:
    gateway = Gateway(cache_dir=cache / "repodata")
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)


asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
# rattler's threads can crash an interpreter that is shutting down.
os._exit(0)
