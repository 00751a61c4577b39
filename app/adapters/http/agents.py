"""Agents, and the models and skills that they can have."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from app.adapters.http.routing import Reader, Route, Services, User
from app.bodies import Body, ModelName, Name
from app.settings import name_key
from app.upstream.protocol import AgentProfile, UnknownAgent

router = APIRouter(prefix="/api", route_class=Route, tags=["agents"])


class AgentChange(Body):
    description: str = Field("", description="Its duties, as a team's briefing tells them.")
    model: ModelName = Field("", description="Empty means the default model.")
    skills: list[Name] = []
    soul: str = Field("", description="Its system prompt.")
    kind: Literal["model"] = Field("model", exclude=True, description="Other kinds come from the config only.")


class NewAgent(AgentChange):
    name: Name
    shared: bool = Field(False, description="Let every caller use it. Needs the role admin.")


class AgentView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    description: str
    model: str | None
    skills: list[str]
    soul: str
    shared: bool


class AgentList(BaseModel):
    agents: list[AgentView]


class ModelView(BaseModel):
    name: str
    model: str
    display_name: str
    description: str | None = None
    supports_thinking: bool = False
    supports_reasoning_effort: bool = False


class ModelList(BaseModel):
    models: list[ModelView]
    token_usage: dict[str, bool] = {"enabled": True}


class SkillView(BaseModel):
    name: str
    description: str
    license: str | None = None
    category: str = "public"
    enabled: bool = True


class SkillList(BaseModel):
    skills: list[SkillView]


@router.get("/agents")
async def list_agents(caller: Reader, services: Services) -> AgentList:
    """Your own model-backed agents, and the shared ones."""
    profiles = await services.upstream.catalog.agents(caller)
    return AgentList(agents=[AgentView.model_validate(each) for each in profiles.values() if each.model_backed])


@router.post("/agents", status_code=201)
async def create_agent(body: NewAgent, caller: User, services: Services) -> AgentView:
    profile = AgentProfile(
        name_key(body.name), body.description, body.model or None, body.skills, body.soul, body.shared
    )
    return AgentView.model_validate(await services.upstream.catalog.create_agent(caller, profile))


@router.get("/agents/{name}")
async def get_agent(name: str, caller: Reader, services: Services) -> AgentView:
    profile = (await services.upstream.catalog.agents(caller, [name_key(name)])).get(name_key(name))
    if not (profile and profile.model_backed):
        raise UnknownAgent(name)
    return AgentView.model_validate(profile)


@router.put("/agents/{name}")
async def change_agent(name: str, body: AgentChange, caller: User, services: Services) -> AgentView:
    """Change the fields that are sent, and keep the rest."""
    changes = body.model_dump(exclude_unset=True)
    if "model" in changes:
        changes["model"] = body.model or None
    return AgentView.model_validate(await services.upstream.catalog.change_agent(caller, name_key(name), changes))


@router.delete("/agents/{name}", status_code=204)
async def delete_agent(name: str, caller: User, services: Services) -> None:
    await services.upstream.catalog.delete_agent(caller, name_key(name))


@router.get("/models")
async def list_models(caller: Reader, services: Services) -> ModelList:
    models = await services.upstream.catalog.models(caller)
    return ModelList(models=[ModelView(name=name, model=model, display_name=name) for name, model in models.items()])


@router.get("/skills")
async def list_skills(caller: Reader, services: Services) -> SkillList:
    skills = await services.upstream.catalog.skills(caller)
    return SkillList(skills=[SkillView(name=name, description=about) for name, about in skills.items()])
