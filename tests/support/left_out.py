"""A pytest plugin that sums up the skipped tests in a few lines, one for each thing that is missing."""

from collections import Counter

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    """A skipped test is counted, and gets no letter in the lines of progress."""
    return ("skipped", "", "SKIPPED") if report.skipped and not hasattr(report, "wasxfail") else None


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if not reasons:
        return
    terminalreporter.section("left out")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5} {reason}")
    terminalreporter.line("`.ci/run` installs what is missing, and runs all but those for DeerFlow or a real model.")
