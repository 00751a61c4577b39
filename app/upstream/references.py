"""The models and skills that an agent may name."""

from collections.abc import Collection, Sequence

from app.auth.caller import Caller
from app.errors import BadRequest, UpstreamError
from app.settings import Settings, name_key
from app.upstream.protocol import Catalog

ORCHESTRATION = "agent_orchestration"
"""The name of a leader's skill, of its tool, and of its fenced block. We bring it along to every upstream."""


class UnknownModel(UpstreamError):
    phrase = "unknown model"

    def __init__(self, name: str, known: Collection[str]) -> None:
        super().__init__(f"Model {name!r} is unknown. Use one of: {', '.join(known)}.")


def configured_models(settings: Settings) -> dict[str, str]:
    return {model.name: model.model or model.name for model in settings.models}


def configured_skills(settings: Settings) -> dict[str, str]:
    return {skill.name: skill.description for skill in settings.skills.values()}


async def check_references(catalog: Catalog, caller: Caller, model: str | None, skills: Sequence[str]) -> None:
    """Of an agent that is being created or changed."""
    if model and model not in (models := await catalog.models(caller)):
        raise BadRequest(str(UnknownModel(model, models)), phrase=UnknownModel.phrase)
    if others := [skill for skill in skills if name_key(skill) != ORCHESTRATION]:
        known = set(map(name_key, await catalog.skills(caller)))
        if unknown := [skill for skill in others if name_key(skill) not in known]:
            raise BadRequest(f"Unknown skills: {', '.join(map(repr, unknown))}. GET /api/skills lists the known ones.")
