"""The docs' tables and the snapshots of the surface agree with the code."""

from reference.pages import fresh_pages
from reference.surface import fresh_snapshots


def test_no_table_in_the_docs_is_stale(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")  # The limits' table imports the A2A SDK.
    pages = fresh_pages()
    assert {page.name for page in pages} >= {"limits.md", "config.md", "commands.md"}
    for page, fresh in pages.items():
        assert page.read_text(encoding="utf-8") == fresh, "Run `python -m reference`."


def test_the_commands_config_variables_mcp_tools_and_metrics_are_those_released():
    for snapshot, fresh in fresh_snapshots().items():
        advice = "Users rely on these. If this only adds to them, run `python -m reference --surface`."
        assert snapshot.read_text(encoding="utf-8") == fresh, advice
