"""Carries files into a thread's sandbox on DeerFlow, and out of it."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from app.errors import UpstreamError
from app.upstream.protocol import TurnInput
from app.upstream.remote.api import Api
from app.upstream.remote.failures import Refusal
from app.upstream.remote.server import RemoteThreadState
from muster.files.reading import FileError, FileInfo, clean_name
from muster.files.store import File, numbered_names
from muster.run.turn import Turn
from muster.run.views import Artifact
from muster.teams.messages import ThreadMessage

_UPLOADED = "muster_files"
"""The key in a message's `additional_kwargs` for the ids of the files that came with it."""
_OUTPUT = re.compile(r"/mnt/user-data/outputs/.+", re.S)
_DOCUMENTS = (".pdf", ".doc", ".docx", ".xls", ".xlsx", ".ppt", ".pptx", ".odt", ".ods", ".odp", ".rtf", ".epub")
_MAX_PRESENTED = 20
"""Files that are fetched after one turn."""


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
