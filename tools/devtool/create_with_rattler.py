"""Creates a conda environment with py-rattler. The arguments are its folder and its packages."""

from __future__ import annotations

import asyncio
import sys

import rattler


async def create(prefix: str, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(create(sys.argv[1], sys.argv[2:]))
    except Exception as error:  # Its errors have no narrower base class.
        sys.exit(f"py-rattler: {error}")
