"""Muster as a wheel."""

import os
import sys
import zipfile

from tests.support.processes import ROOT, run


async def use_wheel(home):
    """Builds one, and unpacks it where only the processes of this test find it."""
    built = await run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(home), cwd=ROOT)
    assert built.code == 0, built.stderr
    with zipfile.ZipFile(next(home.glob("*.whl"))) as wheel:
        wheel.extractall(home / "site")
    os.environ["PYTHONPATH"] = str(home / "site")
    return home / "site"
