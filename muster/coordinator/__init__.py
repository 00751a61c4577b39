"""The coordinator, and the adapter that drives it by events."""

from muster.coordinator.adapter import DeepseekAdapter
from muster.coordinator.coordinator import AgentCoordinator

__all__ = ["AgentCoordinator", "DeepseekAdapter"]
