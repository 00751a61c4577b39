import re
import tomllib

import pytest

from tests.support.docs import blocks
from tests.support.processes import ROOT

CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["importlinter"]["contracts"]
LAYERS = {each["containers"][0]: each["layers"] for each in CONTRACTS if each["type"] == "layers"}


@pytest.mark.parametrize("package", LAYERS)
def test_the_picture_has_the_rows_that_import_linter_holds(package):
    pictures = "".join(blocks("docs/architecture.md", "text"))
    box = re.search(rf"┌─ {re.escape(package)} ─.*?└", pictures, re.S)[0]
    rows = [row.split() for row in re.findall(r"^│(.*?)│", box, re.M) if row.strip()]
    assert rows == [layer.split(" | ") for layer in LAYERS[package]]
