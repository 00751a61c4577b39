"""Cases for `muster eval`, and ways to read its report."""

from tests.support.scripted_model import says

MOCKS = [{"name": "researcher"}, {"name": "writer"}]
"""Each answers with its question, so a case can give the reply that is to be scored."""


def sums(count):
    return [{"question": f"Say {number}", "expected": number} for number in range(1, count + 1)]


def right(call):
    return says(f"It is {call.messages[-1]['content'].split()[-1]}.")


def wrong(call):
    return says("It is 0.")


def runs_of(done, field="score", contender="agent=writer"):
    return [run[field] for run in done.report["runs"] if run["contender"] == contender]
