"""Upstreams, which keep threads and run turns: the protocol and its implementations."""
