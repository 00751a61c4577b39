"""Reads the tasks that a leader hands out. A doubtful plan never runs in part, and never passes as an answer."""

from muster.teams.dispatch.payload import DISPATCH_TOOL, BadDispatch, Dispatch
from muster.teams.dispatch.reading import read_dispatches

__all__ = ["DISPATCH_TOOL", "BadDispatch", "Dispatch", "read_dispatches"]
