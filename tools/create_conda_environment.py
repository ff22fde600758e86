"""usage: create_conda_environment.py FOLDER PACKAGE...

Does the work of `micromamba create` where that program is missing, as in the image's build.
"""

import asyncio
import os
import sys

import rattler  # type: ignore[import-not-found]


async def create(folder: str, packages: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # rattler's threads may still call into Python, and that would abort a normal exit.
    os._exit(0)
