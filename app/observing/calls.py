"""Tells of the calls of the coordinator's strategies, each of which is a turn."""

from functools import partial

from app.observing import activity
from muster.runtime.calls import CANCELLED, Calls, Report


def observe(calls: Calls, run_id: str) -> None:
    calls.on_end = partial(_call_ended, run_id)


def _call_ended(run_id: str, report: Report) -> None:
    response, error = report.response, report.response.error
    outcome = "succeeded" if not error else "cancelled" if error == CANCELLED else "failed"
    turn_id, result = f"{run_id}-{report.number}", error or response.value
    activity.turn_ended(turn_id, response.agent, "call", outcome, report.watch, report.bills, report.message, result)
