"""`python -m app.adapters.http` is `muster serve`."""

from app.adapters.http import main

main()
