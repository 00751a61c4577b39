"""Shows a job: in lanes on a terminal, as plain lines in a pipe, or as JSON."""

import json
import sys
from typing import Any, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from app.adapters.cli.text import printable
from app.teams.job import Job, TurnLog, Watcher
from muster.models.usage import Usage

_COLOURS = ("cyan", "magenta", "yellow", "blue", "bright_cyan", "bright_magenta")
_TRUNCATED = "(cut off at the model's length limit)"


class Display(Watcher):
    """Entered while the job runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def conclude(self, job: Job, failure: str | None) -> None:
        if job.answer is not None:
            self.show_answer(printable(job.answer.strip()) + (f"\n{_TRUNCATED}" if job.turns[-1].truncated else ""))
        if job.usage.total_tokens or job.answer is not None:
            print(_tokens(job.usage), flush=True)
        if failure:
            print(f"Error: {printable(failure)}", file=sys.stderr)

    def show_answer(self, answer: str) -> None:
        print(f"\nAnswer:\n{answer}\n")


class PlainDisplay(Display):
    """Agents write at the same time, so each line goes out whole, under its agent's name."""

    def __init__(self) -> None:
        self._unfinished: dict[TurnLog, str] = {}

    def wrote(self, turn: TurnLog, text: str) -> None:
        lines, _, self._unfinished[turn] = (self._unfinished.get(turn, "") + text).rpartition("\n")
        self._print(turn, lines)

    def ended(self, turn: TurnLog) -> None:
        self._print(turn, "\n".join([self._unfinished.pop(turn, ""), *_afterword(turn)]))

    def _print(self, turn: TurnLog, lines: str) -> None:
        for line in filter(str.strip, lines.split("\n")):
            print(printable(f"[{turn.agent}] {line}"), flush=True)


class TerminalDisplay(Display):
    """A lane for each turn in flight. A finished one moves up into the scrollback."""

    def __init__(self) -> None:
        self._console = Console()
        self._lanes: dict[TurnLog, str] = {}
        self._colours: dict[str, str] = {}
        self._live = Live(console=self._console, get_renderable=self._in_flight, transient=True, refresh_per_second=15)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def started(self, turn: TurnLog) -> None:
        self._colours.setdefault(turn.agent, _COLOURS[len(self._colours) % len(_COLOURS)])
        self._lanes[turn] = ""

    def wrote(self, turn: TurnLog, text: str) -> None:
        self._lanes[turn] += text

    def ended(self, turn: TurnLog) -> None:
        text = self._lanes.pop(turn)
        self._live.refresh()
        if turn.error or turn.dispatches or not turn.leads:
            self._console.print(self._lane(turn, Text(printable("\n".join([text.strip(), *_afterword(turn)]).strip()))))

    def show_answer(self, answer: str) -> None:
        self._console.print(Panel(Text(answer), title="Answer", title_align="left", border_style="green"))

    def _in_flight(self) -> RenderableType:
        lanes = list(self._lanes.items())  # A copy: this runs in rich's own thread.
        height = max(self._console.height // max(len(lanes), 1) - 3, 1)
        width = self._console.width - 4
        tails = [(turn, Text(printable(text[-height * width :]).strip() or "…")) for turn, text in lanes]
        return Group(*(self._lane(turn, Group(*tail.wrap(self._console, width)[-height:])) for turn, tail in tails))

    def _lane(self, turn: TurnLog, content: RenderableType) -> Panel:
        title = Text(printable(turn.agent), "bold")
        if not turn.leads:
            title.append(f"  {' '.join(printable(turn.message).split())}", "not bold")
        colour = "red" if turn.error else self._colours[turn.agent]
        return Panel(content, title=title, title_align="left", border_style=colour)


class JsonDisplay(Display):
    def conclude(self, job: Job, failure: str | None) -> None:
        turns = [
            {key: getattr(turn, key) for key in ("agent", "message", "text", "dispatches", "truncated", "error")}
            | {"usage": _usage(turn.usage)}
            for turn in job.turns
        ]
        result = {
            "status": "failed" if failure else "succeeded",
            "answer": job.answer,
            "error": failure,
            "usage": _usage(job.usage),
            "thread_ids": job.team.threads if job.team else {},
            "turns": turns,
        }
        print(printable(json.dumps(result, ensure_ascii=False, indent=2)))


def _afterword(turn: TurnLog) -> list[str]:
    return [
        *(f"-> {agent}: {task}" for agent, task in turn.dispatches),
        *([_TRUNCATED] if turn.truncated else []),
        *([f"failed: {turn.error}"] if turn.error else []),
    ]


def _tokens(usage: Usage) -> str:
    estimated = ", estimated" if usage.estimated else ""
    return f"Tokens: {usage.total_tokens} ({usage.prompt_tokens} in, {usage.completion_tokens} out{estimated})"


def _usage(usage: Usage) -> dict[str, Any]:
    return usage.counts() | {"estimated": usage.estimated}
