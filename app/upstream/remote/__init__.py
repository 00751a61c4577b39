"""What DeerFlow and LangGraph servers have in common. Their quirks are in their own packages."""
