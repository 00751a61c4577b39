"""Runs: a whole job from one request, through crashes and across replicas."""
