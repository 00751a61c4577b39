"""The routes that OpenAI's clients call."""

from fastapi import APIRouter, Request, Response

from app.adapters.http.chat.reply import Completion, start_reply
from app.adapters.http.chat.responses_request import ResponseId, ResponseRequest, questions_answered
from app.adapters.http.chat.schemas import (
    ChatChunk,
    ChatCompletion,
    ChatError,
    ChatModel,
    ChatModelList,
    ChatRequest,
    TeamResponse,
    TeamResponseEvent,
)
from app.adapters.http.errors import Json, client_error, headers_for
from app.adapters.http.openapi import default_error_responses, error_responses, streams
from app.adapters.http.routing import Reader, Route, Services, User, drop_body, while_connected
from app.adapters.http.streaming import CancelOnDisconnectStream, FrameStream, RunFailed
from app.bodies import NamedTeam
from app.runs.requests import team_named
from muster import extras

_RESPONSES = "app.adapters.http.chat.responses"


def error_response(raised: Exception) -> Response:
    error = client_error(raised)
    # OpenAI's clients would otherwise retry twice, and each retry would run the whole job again.
    once = {"x-should-retry": "false"} if isinstance(error, RunFailed) else {}
    return Json(ChatError.of(error), error.status, headers_for(error) | once)


class _ChatRoute(Route):
    def refusal(self, raised: Exception) -> Response:
        return error_response(raised)


router = APIRouter(prefix="/v1", route_class=_ChatRoute, tags=["chat"], responses=default_error_responses(ChatError))


@router.get("/models")
async def list_chat_models(caller: Reader, services: Services) -> ChatModelList:
    """List the config's `teams` as models."""
    return ChatModelList(data=list(map(_as_model, services.settings.teams)))


@router.get("/models/{name:path}", responses=error_responses(404))
async def get_chat_model(name: str, caller: Reader, services: Services) -> ChatModel:
    return _as_model(team_named(services.settings.teams, name))


@router.post(
    "/chat/completions",
    response_model=ChatCompletion,
    responses=error_responses(404, 409, 422, 429)
    | streams(ChatChunk | ChatError, "The answer; with `stream`, its chunks."),
)
async def complete_chat(request: Request, body: ChatRequest, caller: User, services: Services) -> Response:
    """Run a team on the conversation. Disconnecting cancels the run. A stream ends in `[DONE]`, or an error."""
    reply_stream = await start_reply(services, caller, body)
    completion = Completion(reply_stream, body)
    if body.stream:
        return CancelOnDisconnectStream(reply_stream.follower, completion.frames())
    drop_body(request, body)
    async with reply_stream.follower.cancel_on_disconnect():
        return Json(await while_connected(request, completion.whole()))


@router.post(
    "/responses",
    response_model=TeamResponse,
    responses=error_responses(404, 409, 422, 429)
    | streams(TeamResponseEvent, "The response; with `stream`, its events."),
)
async def create_response(request: Request, body: ResponseRequest, caller: User, services: Services) -> Response:
    """Run a team. Unless `background` is set, the run is cancelled if the client disconnects."""
    runs, responses = services.runs, await extras.load(_RESPONSES)
    continues = body.previous_response_id and ResponseId.read(body.previous_response_id).run_id
    reply_stream = await start_reply(
        services, caller, await body.as_chat(runs, caller), continues=continues, metadata=body.metadata
    )
    run = await runs.get(caller, reply_stream.follower.run_id)
    response = ResponseId(run.run_id, len(questions_answered(run)))
    if body.stream:
        frames = responses.frames(response, body.model, run, reply_stream)
        return (
            FrameStream(frames, runs.limits)
            if body.background
            else CancelOnDisconnectStream(reply_stream.follower, frames)
        )
    if body.background:
        return Json(responses.response_of(response, body.model, run))
    team = body.model
    drop_body(request, body)
    async with reply_stream.follower.cancel_on_disconnect():
        reasoning = await while_connected(request, reply_stream.reasoning())
    return Json(responses.response_of(response, team, reply_stream.reply()[0], reasoning))


@router.get("/responses/{response_id}", response_model=TeamResponse, responses=error_responses(404))
async def get_response(response_id: str, caller: User, services: Services) -> Response:
    """Get a response's current state, without its reasoning."""
    response = ResponseId.read(response_id)
    team = (await services.runs.summary(caller, response.run_id)).team
    run = await services.runs.get(caller, response.run_id)
    return Json((await extras.load(_RESPONSES)).response_of(response, team or "", run))


@router.post("/responses/{response_id}/cancel", response_model=TeamResponse, responses=error_responses(404))
async def cancel_response(response_id: str, caller: User, services: Services) -> Response:
    """Cancel a response's run. A finished run is left unchanged."""
    await services.runs.cancel(caller, ResponseId.read(response_id).run_id)
    return await get_response(response_id, caller, services)


def _as_model(team: NamedTeam) -> ChatModel:
    return ChatModel(id=team.name, description=team.description)
