"""A team on threads: what a leader and a specialist do in a turn, and the notices that keep every thread informed."""
