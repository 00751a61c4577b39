"""One tool call, from the model's wish to its result: approved where it must be, recorded, and made at most once."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from muster import telemetry
from muster.files.reading import FileError
from muster.files.store import File, numbered_names
from muster.messages import ASK_USER, INTERRUPTED_CALL, Attachment, Reply, Tool
from muster.plain_json import as_json
from muster.run.journal import ToolIntent
from muster.run.turn import Turn
from muster.run.views import ClientTool
from muster.tools.toolbox import AvailableTool, Dialog, InputNeeded, Toolbox, ToolContext, ToolFailed, ToolOutput

OVERTAKEN = "This call was not made: the user has added a message since. Read that, and decide again."
_CANNOT_WAIT = (
    "This call was not made: it needs a person's approval, and nobody can be asked here. "
    "Say so in your answer. A run of /api/multi-agent/runs can wait for one."
)
_MAX_OPTIONS = 20
_MAX_FILES = 20
"""Of one result."""


async def _ask_user(arguments: dict[str, Any], _context: ToolContext, dialog: Dialog) -> str:
    question, options = arguments.get("question"), arguments.get("options") or []
    if not (isinstance(question, str) and question.strip() and isinstance(options, list)):
        raise ToolFailed("Give `question` as text, and any `options` as a list.")
    shown = [each if isinstance(each, str) else as_json(each).decode() for each in options[:_MAX_OPTIONS]]
    answer = await dialog.ask("", question.strip(), shown)
    return (
        "The user declines to answer. Go on without, and say so." if answer is None else f"The user answers: {answer}"
    )


ASKING_THE_USER = AvailableTool(
    Tool(
        ASK_USER,
        "Ask the user one question, and wait for the answer. Use it only for what you need and cannot find out.",
        {
            "type": "object",
            "properties": {
                "question": {"type": "string", "description": "Complete in itself, in the user's language."},
                "options": {"type": "array", "items": {"type": "string"}, "description": "Likely answers, if any."},
            },
            "required": ["question"],
        },
    ),
    _ask_user,
    only_asks=True,
)


def client_tool(tool: ClientTool) -> AvailableTool:
    described = Tool(tool.name, tool.description, tool.parameters)
    return AvailableTool(
        described, lambda arguments, _, dialog: dialog.call_client(tool.name, arguments), only_asks=True
    )


class ToolUse(Dialog):
    """The call at `place` in a turn's latest reply."""

    def __init__(self, turn: Turn, reply: Reply, place: int) -> None:
        self._turn, self._place, self._call = turn, place, reply.message.tool_calls[place]
        self._id = f"{reply.message.id}-{place}"
        """That of its result. A reply keeps its id in every attempt and retry, so this is the idempotency key too."""
        self.is_open = "question" in turn.run.waits_for
        self.progress = str(turn.tool_step(place, "progress") or "")

    @property
    def was_interrupted(self) -> bool:
        """Whether an earlier attempt had it in flight."""
        return self._turn.tool_step(self._place, "intent") is not None and not self.progress

    @property
    def was_approved(self) -> bool:
        decided = self._turn.run.journal.state.received.get(self._id)
        return decided is not None and decided.decision == "approve"

    async def make(self, offer: AvailableTool, toolbox: Toolbox) -> ToolOutput:
        """Raises `ToolFailed`, or `InputNeeded` while it waits for a person."""
        turn, run, call = self._turn, self._turn.run, self._call
        requests = run.journal.state.requests
        has_begun = turn.tool_step(self._place, "intent") or any(each.startswith(f"{self._id}-") for each in requests)
        if turn.is_outdated and not has_begun:
            raise ToolFailed(OVERTAKEN)
        arguments, preface = offer.arguments_of(call), ""
        if offer.needs_approval or self._id in requests:
            arguments, preface = self._approved(offer, arguments)
            call = replace(call, arguments=as_json(arguments).decode())

        turn.tool_started(self._id, call)
        if not offer.only_asks:
            await turn.put_tool_step(self._place, "intent", ToolIntent(self._id, call.name, call.arguments))
            # That write has brought in every message that was accepted before it.
            if turn.is_outdated and not has_begun:
                raise ToolFailed(OVERTAKEN)
        context = ToolContext(run.caller, turn.spec.agent, run.id, run.metadata, self._id)
        try:
            with telemetry.tool_span(call.name, call.id):
                output = await self._with_files_kept(await toolbox.call(offer, arguments, context, self))
        except ToolFailed as failure:
            raise ToolFailed(f"{preface}{failure}") from None
        return replace(output, text=preface + output.text)

    async def ask(self, key: str, question: str, options: Sequence[str] = (), *, holding: bool = False) -> str | None:
        request_id = f"{self._id}-{hashlib.sha256(as_json([key, question])).hexdigest()[:8]}"
        while True:
            try:
                return self._turn.ask(request_id, kind="question", question=question, options=list(options)).answer
            except InputNeeded:
                if not holding:
                    raise
            await self._turn.run.wait_for_input(self._turn, [request_id], in_memory=True)

    async def call_client(self, tool: str, arguments: dict[str, Any]) -> str:
        decided = self._turn.ask(f"{self._id}-client", kind="client_tool", tool=tool, arguments=arguments)
        if decided.result is None:
            raise ToolFailed(f"The client did not make this call. {decided.feedback or ''}".strip())
        return decided.result

    async def note(self, progress: str) -> None:
        await self._turn.put_tool_step(self._place, "progress", progress)

    def _approved(self, offer: AvailableTool, arguments: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """Return the arguments that a person has approved, and what the model must know of that decision."""
        turn, tool = self._turn, offer.tool
        if "tool" not in turn.run.waits_for:
            turn.warnings.append(f"{turn.spec.agent} could not call {tool.name}, as nobody can approve that here.")
            raise ToolFailed(_CANNOT_WAIT)
        if turn.is_outdated and self._id not in turn.run.journal.state.received:  # It was begun before a retry.
            raise ToolFailed(INTERRUPTED_CALL if self.was_interrupted else OVERTAKEN)
        about = {"tool": tool.name, "parameters": tool.parameters, "approver_role": offer.approver_role}
        decided = turn.ask(self._id, kind="tool", arguments=arguments, **about)
        if decided.decision == "withdraw":
            raise ToolFailed(OVERTAKEN)
        feedback = f" They say: {decided.feedback}" if decided.feedback else ""
        if decided.decision != "approve" or decided.arguments is None:
            raise ToolFailed(
                f"This call was not made: a person has rejected it. Do not try it again as it is.{feedback}"
            )
        if decided.arguments != arguments:
            edited = as_json(decided.arguments).decode()
            return (
                decided.arguments,
                f"[A person changed the arguments, so this call was made with {edited}.{feedback}]\n",
            )
        return decided.arguments, f"[A person approved this call.{feedback}]\n" if feedback else ""

    async def _with_files_kept(self, output: ToolOutput) -> ToolOutput:
        if not output.files:
            return output
        turn, lines, attachments = self._turn, [output.text], list(output.attachments)
        store = turn.run.files
        for number, file in enumerate(islice(output.files, _MAX_FILES)):
            # A tool names all its images alike, and none should replace another.
            taken = store.by_name()
            name = next(name for name in numbered_names(file.name) if name not in taken)
            try:
                kept = await store.add(f"{self._id}/{number}", File(name, file.content), turn.spec.agent)
            except FileError as error:
                lines.append(f"[The tool returned a file, which could not be kept. {error}]")
                turn.warnings.append(f"A file from {self._call.name} was not kept. {error}")
            else:
                lines.append(
                    f"[The tool returned the file {as_json(kept.name).decode()}. {kept.warning or ''}".strip() + "]"
                )
                attachments.append(Attachment(kept.id, is_new=True))
        if output.files[_MAX_FILES:]:
            turn.warnings.append(f"Only the first {_MAX_FILES} files from a call of {self._call.name} were kept.")
        return ToolOutput("\n".join(lines).strip(), attachments=attachments)
