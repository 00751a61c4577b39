"""The examples in the docs, and the programs that they need."""

import os
import re
import shutil

import pytest

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LOCAL_MODEL = "http://127.0.0.1:11434/v1"
"""Where the examples expect a model. Tests put the scripted model's address in its place."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)


def with_output(page, language):
    """Each example, and the text block that directly follows it, if any."""
    pattern = rf"^```{language}\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?"
    return re.findall(pattern, (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)


def lacking(reason):
    """Skips the test, or fails it in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"needs {program}, which is not installed")


def need_js_sdk():
    need("node")
    if not (ROOT / "tests/sdks/node_modules/@ag-ui/client").is_dir():
        lacking("needs the JavaScript SDKs: npm ci --prefix tests/sdks")
