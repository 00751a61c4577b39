"""Durable runs: whole jobs that the server leads, which survive crashes and move between replicas."""
