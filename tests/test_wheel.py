import os
import sys
import zipfile

from tests.support.processes import ROOT, run


async def test_a_wheel_carries_all_that_the_demo_needs(home):
    built = await run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(home), cwd=ROOT)
    assert built.code == 0, built.stderr
    with zipfile.ZipFile(next(home.glob("*.whl"))) as wheel:
        wheel.extractall(home / "site")
    os.environ["PYTHONPATH"] = str(home / "site")
    where = await run(sys.executable, "-c", "from app.settings.loading import PACKAGED; print(PACKAGED)")
    assert where.stdout.strip() == str(home / "site/app/packaged")
    done = await run(sys.executable, "-m", "app.adapters.cli", "ask", "--demo", "Why?")
    assert (done.code, "3 results" in done.stdout) == (0, True), done.stderr
