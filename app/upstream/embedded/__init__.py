"""The upstream that needs no other server: stored threads plus `Agent`."""

from app.upstream.embedded.upstream import EmbeddedUpstream

__all__ = ["EmbeddedUpstream"]
