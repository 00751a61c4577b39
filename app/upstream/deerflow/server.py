"""Threads and runs on DeerFlow, where a state write replaces the messages, and may not be stored at all."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from app.errors import UpstreamError
from app.settings import name_key
from app.upstream.protocol import TurnInput
from app.upstream.remote.catalog import RemoteAgent
from app.upstream.remote.client import Api, Refusal, public_text
from app.upstream.remote.server import EarlyStop, RemoteServer, RemoteThreadState, RemoteVerdict
from muster.files.reading import FileError, FileInfo, clean_name
from muster.files.store import File, numbered_names
from muster.messages import ORCHESTRATION
from muster.run.turn import Turn
from muster.run.views import Artifact
from muster.teams.messages import ThreadMessage, text_of

_FAILURE_OPENINGS = ("LLM request failed:", "The configured LLM provider")
_OPENAI_STYLE = ("openai", "deepseek")
"""LangChain's clients that take a stream which just closes for a whole one."""
_GUARD = re.compile(r"\[(FORCED STOP|TOKEN BUDGET EXCEEDED)\] .{1,300} results collected so far\.\s*\Z")
_ICON = re.compile(r"\A[^\w\s]{1,2} ")
_SKILL_FILE = re.compile(r"/mnt/skills/(?:.*/)?([^/]+)/SKILL\.md")
_SKILL_NAME = re.compile(r"""^name:[ \t]*["']?([^"'\r\n]+)""", re.M)

_UPLOADED = "muster_files"
"""The key in a message's `additional_kwargs` for the ids of the files that came with it."""
_OUTPUT = re.compile(r"/mnt/user-data/outputs/.+", re.S)
_DOCUMENTS = (".pdf", ".doc", ".docx", ".xls", ".xlsx", ".ppt", ".pptx", ".odt", ".ods", ".odp", ".rtf", ".epub")
_MAX_PRESENTED = 20
"""Files that are fetched after one turn."""

_RECURSION_LIMIT = 1000
"""The highest that it takes. Its default ends a run after 8 rounds of tools."""
_REAL_NAME = "muster_name"
_SUFFIX = re.compile(r"(?<=.)(__user)+\Z")


def check_for_failure(written: Sequence[ThreadMessage]) -> None:
    if not written or written[-1]["type"] != "ai":
        return
    last = written[-1]
    text, about, counted = text_of(last), last.get("response_metadata") or {}, last.get("usage_metadata")
    # The May version has no flag. A model's own words never come without metadata, whatever they open with.
    unflagged = text.startswith(_FAILURE_OPENINGS) and not (about or counted)
    if unflagged or last["additional_kwargs"].get("deerflow_error_fallback"):
        raise UpstreamError(f"The model call failed on DeerFlow: {public_text(text)}.")
    if about.get("model_provider") in _OPENAI_STYLE and not (about.get("finish_reason") or counted):
        raise UpstreamError("The model's stream to DeerFlow was cut off before the answer had ended. Send it again.")
    if _GUARD.search(text[-500:]):
        raise UpstreamError(
            "DeerFlow stopped the agent, for its calls of one tool or its tokens. Give it a narrower task."
        )


def question_in(written: Sequence[ThreadMessage]) -> str | None:
    """With the context and the options that DeerFlow has added."""
    for message in reversed(written):
        if message["type"] != "tool":
            break
        if message.get("name") == "ask_clarification" and message.get("status") != "error":
            return _ICON.sub("", text_of(message))
    return None


def stop_in(turn: TurnInput, written: Sequence[ThreadMessage]) -> EarlyStop | None:
    calls: dict[str, dict[str, Any]] = {}
    for count, message in enumerate(written, 1):
        calls |= {call["id"]: call for call in message.get("tool_calls") or ()}
        # DeerFlow would tell the leader that there is no such tool, and call the model again.
        if turn.leading and any(call["name"] == ORCHESTRATION for call in calls.values()):
            return EarlyStop(written[:count], RemoteVerdict())
        skill = _skill_read(calls.get(message.get("tool_call_id", "")), message)
        # A leader reads its own skill in order to dispatch, and has yet to do that.
        if skill and name_key(skill) in turn.stop_skills - ({ORCHESTRATION} if turn.leading else set()):
            return EarlyStop(written[:count], RemoteVerdict(stopped_on=skill))
    return None


def _skill_read(call: dict[str, Any] | None, result: ThreadMessage) -> str | None:
    """A skill's name is in its front matter, and need not be its folder's."""
    path = _SKILL_FILE.fullmatch(str(call["args"].get("path"))) if call and call["name"] == "read_file" else None
    if not path or result.get("status") == "error" or text_of(result).startswith("Error"):
        return None
    named = _SKILL_NAME.search(text_of(result).partition("\n---")[0])
    return (named or path)[1].strip()


class _Uploaded(BaseModel):
    filename: str
    size: int


class _Receipt(BaseModel):
    files: list[_Uploaded]


async def upload_new(api: Api, thread_id: str, turn: Turn, thread: Sequence[ThreadMessage]) -> dict[str, Any]:
    """Upload the files that a thread has not had. Return the marks for the message that tells its agent of them."""
    store = turn.run.files
    known = {each for message in thread for each in message["additional_kwargs"].get(_UPLOADED) or ()}
    new = {name: file for name, file in store.by_name().items() if file.id not in known}
    uploaded: list[_Uploaded] = []
    for name, file in new.items():
        if file.agent == turn.spec.agent and file.name == name:
            continue  # It is among that agent's outputs.
        try:
            parts = [File(name, await store.content(file))]
            if _is_document(file):
                # DeerFlow converts none unless it is set to, and looks for a document's text under this name.
                texts = [await store.text_part(file, number) for number in range(len(file.part_ends))]
                names = (f"{PurePosixPath(name).stem}.md", f"{name}.md")
                parts.append(File(names[names[0] in store.by_name()], "".join(texts).encode()))
            receipt = await api.upload(_Receipt, ["threads", thread_id, "uploads"], "files", parts)
        except FileError as error:
            turn.warnings.append(str(error))
        except Refusal as refused:
            if refused.code in (400, 413):
                raise UpstreamError(f"{name} could not be given to {turn.spec.agent}. {refused}") from None
            raise
        else:
            uploaded += receipt.files
            turn.warnings += [] if receipt.files else [f"DeerFlow did not take {name}. Give it another name."]
    return (
        {"files": [each.model_dump() for each in uploaded], _UPLOADED: [file.id for file in new.values()]}
        if new
        else {}
    )


async def download_presented(
    api: Api, given: TurnInput, turn: Turn, written: Sequence[ThreadMessage], after: RemoteThreadState
) -> None:
    """Keep what the agent has presented in these messages. A file that cannot be had is a warning."""
    calls = (call for message in written for call in message.get("tool_calls") or () if call["name"] == "present_files")
    named = {clean_name(str(path)) for call in calls for path in _as_list(call["args"].get("filepaths"))}
    # The state has each path as DeerFlow has checked it, where the call has it as the model wrote it.
    listed = map(str, _as_list((after.values or {}).get("artifacts"))) if named else ()
    paths = [path for path in listed if _OUTPUT.fullmatch(path) and clean_name(path) in named]
    if paths[_MAX_PRESENTED:]:
        turn.warnings.append(f"Only {_MAX_PRESENTED} of the files that {turn.spec.agent} presented were kept.")
    store = turn.run.files
    for path in paths[:_MAX_PRESENTED]:
        taken = {each.name for each in turn.presented}
        name = next(name for name in numbered_names(clean_name(path)) if name not in taken)
        try:
            content = await api.download(["threads", given.thread_id, "artifacts"], path, store.limits.file_bytes)
            file = await store.add(f"{given.id}/{path}", File(name, content), turn.spec.agent)
        except (UpstreamError, FileError) as error:
            turn.warnings.append(f"{turn.spec.agent} presented {name}, which was not kept. {error}")
        else:
            turn.presented.append(Artifact.of(file))


def _is_document(file: FileInfo) -> bool:
    return bool(file.lines) and PurePosixPath(file.name).suffix.lower() in _DOCUMENTS


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class DeerFlowServer(RemoteServer):
    join_route = "join"
    cancel_query = (("wait", "true"),)

    def thread_body(self, thread_id: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {"thread_id": thread_id, "metadata": metadata}

    async def append(self, thread_id: str, messages: Sequence[ThreadMessage]) -> bool:
        before = await self.state(thread_id)
        if not (new := self.missing_messages(before, messages)):
            return True
        whole = [*before.raw_messages, *(new if _has_run(before) else map(_held_in_place, new))]
        await self.api.do("POST", ["threads", thread_id, "state"], {"values": {"messages": whole}})
        # The May version on PostgreSQL or in memory echoes a write that it has not stored.
        return not self.missing_messages(await self.state(thread_id), new)

    def run_body(
        self, turn: TurnInput, agent: RemoteAgent, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> dict[str, Any]:
        if len(messages) > 1 and not _has_run(before):
            # A first run would move the first of several behind the last.
            messages = [messages[-1] | {"content": "\n\n".join(map(text_of, messages))}]
        return {
            "assistant_id": agent.assistant_id,
            "input": {"messages": messages},
            "context": {"model_name": turn.model} if turn.model else {},
            "config": {"recursion_limit": _RECURSION_LIMIT},
        }

    async def with_files(
        self, given: TurnInput, turn: Turn, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> Sequence[ThreadMessage]:
        *earlier, last = messages
        marks = await upload_new(self.api, given.thread_id, turn, self.messages(before))
        return [*earlier, last | {"additional_kwargs": last.get("additional_kwargs", {}) | marks}]

    async def collect_files(
        self, given: TurnInput, turn: Turn, before: RemoteThreadState, after: RemoteThreadState
    ) -> None:
        await download_presented(self.api, given, turn, self.written(before, after), after)

    def judge(self, written: Sequence[ThreadMessage], after: RemoteThreadState) -> RemoteVerdict:
        check_for_failure(written)
        return RemoteVerdict(question=question_in(written))

    def may_overrun(self, turn: TurnInput) -> bool:
        return bool(turn.leading or turn.stop_skills)

    def stop_in(self, turn: TurnInput, written: Sequence[ThreadMessage]) -> EarlyStop | None:
        return stop_in(turn, written)

    def missing_messages(self, state: RemoteThreadState, messages: Sequence[ThreadMessage]) -> list[ThreadMessage]:
        """A client may write back what it saw in a `values` frame."""
        return super().missing_messages(
            state, [_as_written(message) for message in messages if not _is_date_note(message)]
        )

    def messages(self, state: RemoteThreadState) -> list[ThreadMessage]:
        return [_as_written(message) for message in super().messages(state) if not _is_date_note(message)]


def _is_date_note(message: Any) -> bool:
    return isinstance(message, dict) and "dynamic_context_reminder" in (message.get("additional_kwargs") or {})


def _has_run(state: RemoteThreadState) -> bool:
    return any(map(_is_date_note, state.raw_messages))


def _held_in_place(message: ThreadMessage) -> ThreadMessage:
    """A first run moves the first human message behind the question, unless it is named as a summary."""
    if message["type"] != "human":
        return message
    marks = message.get("additional_kwargs", {}) | {_REAL_NAME: message.get("name")}
    return message | {"name": "summary", "additional_kwargs": marks}


def _as_written(message: ThreadMessage) -> ThreadMessage:
    """A date note takes the id of the message that it precedes, which gets a suffix."""
    marks = dict(message.get("additional_kwargs") or {})
    name = marks.pop(_REAL_NAME, message.get("name"))
    return message | {"id": _SUFFIX.sub("", message["id"]), "name": name, "additional_kwargs": marks}
