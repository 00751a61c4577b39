"""Aegra loads a graph only from a file."""

from app.adapters.graph import graph

__all__ = ["graph"]
