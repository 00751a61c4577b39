"""Callers, their tokens and their logins."""
