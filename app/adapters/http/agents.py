"""Agents, and the models, skills and tools that they can have."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from app.adapters.http.openapi import error_responses
from app.adapters.http.routing import Reader, Route, Services, User
from app.agents.registry import AgentProfile, ToolList, UnknownAgent
from app.auth.caller import Caller
from app.bodies import Body, ModelName, Name
from app.settings import name_key
from muster.models.config import choose_model
from muster.run.views import View, optional

router = APIRouter(prefix="/api", route_class=Route, tags=["agents"])


class AgentChange(Body):
    description: str = Field("", description="Its duties, as a team's briefing tells them.")
    model: ModelName = Field("", description="Empty means the default model.")
    skills: list[Name] = []
    tools: list[Name] = Field([], description="Each is `server` or `server.tool`, from `GET /api/tools`.")
    soul: str = Field("", description="Its system prompt.")
    write_files: bool = Field(False, description="Give it the tool `write_file`.")
    kind: Literal["model"] = Field("model", exclude=True, description="Other kinds come from the config only.")


class NewAgent(AgentChange):
    name: Name
    shared: bool = Field(False, description="Let every caller use it. Needs the role admin.")


class AgentView(View):
    name: str
    description: str
    model: str | None
    skills: list[str]
    tools: list[str]
    soul: str
    shared: bool
    editable: bool = Field(description="Whether it is yours to change.")
    model_backed: bool
    write_files: bool = optional(False, "Whether it has the tool `write_file`.")

    @classmethod
    def of(cls, profile: AgentProfile, caller: Caller) -> "AgentView":
        editable = not profile.shared or profile.creator == caller.id
        return cls.model_validate(asdict(profile) | {"editable": editable})


class AgentList(View):
    agents: list[AgentView]


class ModelView(View):
    name: str
    model: str
    display_name: str
    description: str | None = None
    supports_thinking: bool = False
    supports_reasoning_effort: bool = False
    is_default: bool = optional(False, "On the embedded upstream: an agent that names no model has this one.")
    lacks_key: bool = optional(False, "On the embedded upstream: its key is not set, so its calls would fail.")


class ModelList(View):
    models: list[ModelView]
    token_usage: dict[str, bool] = {"enabled": True}


class SkillView(View):
    name: str
    description: str
    license: str | None = None
    category: str = "public"
    enabled: bool = True


class SkillList(View):
    skills: list[SkillView]


@router.get("/agents")
async def list_agents(
    caller: Reader,
    services: Services,
    any_kind: Annotated[bool, Query(description="Also the configured ones that call no model of ours.")] = False,
) -> AgentList:
    """Your own model-backed agents, and the shared ones."""
    profiles = await services.upstream.catalog.agents(caller)
    return AgentList(agents=[AgentView.of(each, caller) for each in profiles.values() if any_kind or each.model_backed])


@router.post("/agents", status_code=201, responses=error_responses(409))
async def create_agent(body: NewAgent, caller: User, services: Services) -> AgentView:
    services.tools.check_grant(caller, body.tools)
    profile = AgentProfile(
        name_key(body.name),
        body.description,
        body.model or None,
        body.skills,
        body.soul,
        body.shared,
        tools=body.tools,
        creator=caller.id,
        write_files=body.write_files,
    )
    return AgentView.of(await services.upstream.catalog.create_agent(caller, profile), caller)


@router.get("/agents/{name}", responses=error_responses(404))
async def get_agent(name: str, caller: Reader, services: Services) -> AgentView:
    profile = (await services.upstream.catalog.agents(caller, [name_key(name)])).get(name_key(name))
    if not (profile and profile.model_backed):
        raise UnknownAgent(name)
    return AgentView.of(profile, caller)


@router.put("/agents/{name}", responses=error_responses(404))
async def change_agent(name: str, body: AgentChange, caller: User, services: Services) -> AgentView:
    """Change the fields that are sent, and keep the rest."""
    services.tools.check_grant(caller, body.tools)
    changes = body.model_dump(exclude_unset=True)
    if "model" in changes:
        changes["model"] = body.model or None
    return AgentView.of(await services.upstream.catalog.change_agent(caller, name_key(name), changes), caller)


@router.delete("/agents/{name}", status_code=204, responses=error_responses(404))
async def delete_agent(name: str, caller: User, services: Services) -> None:
    await services.upstream.catalog.delete_agent(caller, name_key(name))


@router.get("/models")
async def list_models(caller: Reader, services: Services) -> ModelList:
    models = await services.upstream.catalog.models(caller)
    own = services.settings.models if services.upstream.is_embedded else []
    default = choose_model(own, services.settings.default_model).name if own else None
    keyless = {each.name for each in own if each.unset_variable()}
    views = (
        ModelView(name=name, model=model, display_name=name, is_default=name == default, lacks_key=name in keyless)
        for name, model in models.items()
    )
    return ModelList(models=list(views))


@router.get("/skills")
async def list_skills(caller: Reader, services: Services) -> SkillList:
    skills = await services.upstream.catalog.skills(caller)
    return SkillList(skills=[SkillView(name=name, description=about) for name, about in skills.items()])


@router.get("/tools")
async def list_tools(caller: User, services: Services) -> ToolList:
    """The tool servers that you may give to an agent, each with its tools. This starts those that are not running."""
    return await services.tools.listed(caller)
