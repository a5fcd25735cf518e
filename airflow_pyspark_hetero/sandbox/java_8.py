"""Installs Java 8 into the folder given. It is a program of its own, since it needs the `build` extra."""

from __future__ import annotations

import asyncio
import sys

import rattler


async def install(target: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["openjdk 8.*"], virtual_packages=machine)
    await rattler.install(records, target, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
