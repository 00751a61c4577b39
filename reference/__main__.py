"""`python -m reference` rewrites the tables in the docs."""

import argparse

from reference.pages import fresh_pages
from reference.surface import fresh_snapshots

parser = argparse.ArgumentParser(prog="python -m reference", description=__doc__)
parser.add_argument("--surface", action="store_true", help="also accept a change to the surface that users rely on")
for file, text in (fresh_pages() | (fresh_snapshots() if parser.parse_args().surface else {})).items():
    file.write_text(text, encoding="utf-8", newline="\n")
