"""Agents of every origin: the config, a caller's own, and those registered with the coordinator."""
