import json

import pytest

from tests.support.processes import run_muster


@pytest.fixture
def evaluate(home):
    """Runs `muster eval` on these rows, by default for two agents alone. The outcome has the JSON `report`."""

    async def run_eval(rows, *flags, contenders=("agent=researcher", "agent=writer")):
        (home / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (saved := home / "report.json").unlink(missing_ok=True)
        done = await run_muster("eval", "cases.jsonl", *contenders, "--report", saved.name, *flags)
        assert "Traceback" not in done.stderr, done.stderr
        done.report = json.loads(saved.read_text()) if saved.exists() else None
        return done

    return run_eval
