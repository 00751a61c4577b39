"""`python -m app.adapters.cli` is `muster`."""

from app.adapters.cli import main

main()
