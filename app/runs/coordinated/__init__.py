"""The coordinator's strategies as durable runs, on the same code as `POST /run`."""
