"""Says of each configured model whether it can be called, and how much it matters if not."""

import asyncio
from contextlib import aclosing

from app.adapters.cli.operating.doctor.probe import probe
from app.adapters.cli.operating.doctor.trial import try_model
from app.agents.factory import model_named
from app.errors import UpstreamError
from app.settings import Settings
from app.upstream.protocol import Finding
from muster.models.client import ModelClient
from muster.models.config import ModelConfig
from muster.models.http import open_http


async def check_models(settings: Settings, *, call: bool) -> list[Finding]:
    """A model that cannot be called is a failure only where a job would call it without being asked to."""
    if settings.demo:
        return [Finding("ok", "models", "the demo's scripted model needs no key")]
    if settings.upstream.kind == "deerflow":
        return [Finding("ok", "models", "DeerFlow calls its own, so no key is needed here")]
    async with await open_http() as http, aclosing(ModelClient(http)) as client:
        findings = await asyncio.gather(
            *(try_model(client, each) if call else probe(http, each) for each in settings.models)
        )
    probed = zip(settings.models, findings, strict=True)
    if settings.upstream.kind == "langgraph":
        return [_for_graph(model, finding) for model, finding in probed]
    try:
        default = model_named(settings, None)
    except UpstreamError as error:
        return [Finding("FAIL", "models", str(error))]
    return [_weighed(finding, _need_for(model, default, settings)) for model, finding in probed]


def _need_for(model: ModelConfig, default: ModelConfig, settings: Settings) -> str | None:
    if model is default:
        return "It is the default model."
    agents = [agent.name for agent in settings.agents if agent.kind == "model" and agent.model == model.name]
    return f"It is the model of {', '.join(agents)}." if agents else None


def _weighed(finding: Finding, need: str | None) -> Finding:
    if finding.level != "FAIL":
        return finding
    if need:
        return finding._replace(text=f"{finding.text} {need}")
    return finding._replace(level="warn", text=f"{finding.text} Only calls that ask for it fail.")


def _for_graph(model: ModelConfig, finding: Finding) -> Finding:
    """The graph makes the calls, and it may have other keys and another network than this process."""
    if variable := model.unset_variable():
        return Finding("warn", "model", f"Model {model.name!r} has no key here. Set {variable} where the graph runs.")
    if finding.level == "FAIL":
        return Finding("warn", "model", f"{finding.text} This was tried from here, not from where the graph runs.")
    return finding
