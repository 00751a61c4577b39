"""The files of a conversation: what users give a team, and what its agents and tools produce."""
