"""`Agent`, and what it answers with: a backend, skills and a history."""
