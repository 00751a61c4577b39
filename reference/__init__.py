"""Makes the docs' reference tables, and the snapshots of the released surface, from the code. It is not shipped."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
