"""`muster serve`, `doctor`, `token`, `forget` and `hash-password`: what an operator does."""
