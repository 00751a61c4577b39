"""The strategy `leader`: the router's turns, driven by the server."""
