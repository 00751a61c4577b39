"""DeerFlow's gateway as the upstream."""

from app.upstream.deerflow.upstream import DeerFlowUpstream

__all__ = ["DeerFlowUpstream"]
