"""Reads a config file, and builds the coordinator that it describes."""

from muster.config.file import load_config
from muster.config.team import build_coordinator

__all__ = ["build_coordinator", "load_config"]
