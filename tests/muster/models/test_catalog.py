"""What is known of a hosted model without being told: its price, its window, its API and its successor."""

from datetime import date

import pytest
import yaml

from muster.models import config
from muster.models.config import ModelConfig
from muster.usage import Usage
from tests.support.processes import ROOT

MILLION_IN = Usage(1_000_000)


@pytest.mark.parametrize("entry", yaml.safe_load((ROOT / "config.yaml").read_text())["models"], ids=lambda e: e["name"])
def test_each_shipped_model_has_a_price_and_a_window(entry):
    model = ModelConfig(**entry)
    assert (model.priced(MILLION_IN).cost > 0, model.window >= 128_000) == (True, True)


def test_the_config_beats_the_list_and_a_local_model_is_not_on_it():
    listed = {"name": "claude-haiku-4-5", "provider": "anthropic"}
    for fields, cost, window in (
        (listed, 1, 200_000),
        (listed | {"price": {"input": 7, "output": 7}, "context_tokens": 9000}, 7, 9000),
        ({"name": "claude-haiku-4-5", "base_url": "https://api.anthropic.com/v1"}, 1, 200_000),
        (listed | {"name": "unheard-of"}, 0, 128_000),
        ({"name": "gpt-4.1", "provider": "openai", "base_url": "http://127.0.0.1:11434/v1"}, 0, 128_000),
    ):
        model = ModelConfig(**fields)
        assert (model.priced(MILLION_IN).cost, model.window) == (cost, window)


@pytest.mark.parametrize(
    ("fields", "responses"),
    [
        ({"name": "gpt-6.1-terra"}, True),
        ({"name": "gpt-5.4-mini"}, True),
        ({"name": "o3-pro"}, True),
        ({"name": "gpt-5.2"}, False),
        ({"name": "gpt-5.2", "api": "responses"}, True),
        ({"name": "gpt-6.1-terra", "api": "chat"}, False),
        ({"name": "gpt-6.1-terra", "extra_body": {"reasoning_effort": "none"}}, False),
        ({"name": "gpt-6.1-terra", "base_url": "https://proxy.test/v1"}, False),
    ],
)
def test_openai_is_called_on_the_api_that_its_model_needs(fields, responses):
    assert ModelConfig(provider="openai", **fields).uses_responses is responses


def test_a_retired_name_stands_for_its_successor_at_openai_alone(monkeypatch):
    models = [ModelConfig(name="gpt-4o-mini", provider="openai", base_url=url) for url in (None, "https://proxy.test")]
    for shutdown, served in ((date.max, "gpt-4o-mini"), (date.min, "gpt-6-luna")):
        monkeypatch.setattr(config, "_OPENAI_SHUTDOWN", shutdown)
        assert [model.served_name for model in models] == [served, "gpt-4o-mini"]
    assert models[0].uses_responses
