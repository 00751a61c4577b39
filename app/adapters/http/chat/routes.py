"""The routes that OpenAI's clients call."""

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from app.adapters.http.chat.answers import ChatChunk, ChatCompletion, ChatError, ChatModel, ChatModelList
from app.adapters.http.chat.completion import Completion, RunFailed, begin
from app.adapters.http.chat.request import ChatRequest
from app.adapters.http.errors import Json, as_refusal, headers_for
from app.adapters.http.openapi import errors_as, refusals, streams
from app.adapters.http.routing import Reader, Route, Services, User, while_connected
from app.adapters.http.streaming import FrameStream
from app.run_options import NamedTeam
from app.runs.requests import team_named
from app.settings import Limits


def error_response(raised: Exception) -> Response:
    error = as_refusal(raised)
    # OpenAI's clients would otherwise have the whole job done twice more.
    once = {"x-should-retry": "false"} if isinstance(error, RunFailed) else {}
    return Json(ChatError.of(error), error.status, headers_for(error) | once)


class _ChatRoute(Route):
    def refusal(self, raised: Exception) -> Response:
        return error_response(raised)


class _CompletionStream(FrameStream):
    def __init__(self, completion: Completion, limits: Limits) -> None:
        self._completion = completion
        super().__init__(completion.frames(), limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._completion.attended():
            await super().__call__(scope, receive, send)


router = APIRouter(prefix="/v1", route_class=_ChatRoute, tags=["chat"], responses=errors_as(ChatError))


@router.get("/models")
async def list_chat_models(caller: Reader, services: Services) -> ChatModelList:
    """The config's `teams`, each as a model."""
    return ChatModelList(data=list(map(_as_model, services.settings.teams)))


@router.get("/models/{name:path}", responses=refusals(404))
async def get_chat_model(name: str, caller: Reader, services: Services) -> ChatModel:
    return _as_model(team_named(services.settings.teams, name))


@router.post(
    "/chat/completions",
    response_model=ChatCompletion,
    responses=refusals(404, 409, 422, 429) | streams(ChatChunk | ChatError, "The answer; with `stream`, its chunks."),
)
async def complete_chat(request: Request, body: ChatRequest, caller: User, services: Services) -> Response:
    """Run a team on the conversation. A client that leaves cancels the run. A stream ends in `[DONE]`, or an error."""
    completion = await begin(services, caller, body)
    if body.stream:
        return _CompletionStream(completion, services.settings.limits)
    async with completion.attended():
        return Json(await while_connected(request, completion.whole()))


def _as_model(team: NamedTeam) -> ChatModel:
    return ChatModel(id=team.name, description=team.description)
