"""Shows a run: in lanes on a terminal, as plain lines in a pipe, or as JSON."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from app.adapters.text import indented, one_line, printable, printable_json
from muster.context import truncate
from muster.run.events import (
    LogEvent,
    PlanProposed,
    RunStarted,
    ToolFinished,
    TurnDelta,
    TurnFailed,
    TurnFinished,
    TurnStarted,
)
from muster.run.state import RunState, TurnState
from muster.run.views import (
    Conclusion,
    Pending,
    PlannedTask,
    ProviderWait,
    RunUsage,
    RunView,
    Status,
    Summarised,
    ToolCallView,
    TurnView,
)
from muster.strategies.leader import LEADER

_COLOURS = ("cyan", "magenta", "yellow", "blue", "bright_cyan", "bright_magenta")
_TOOL_CHARS = 100
_TRUNCATED = "(cut off at the model's length limit)"


def display_for(*, as_json: bool) -> "Display":
    return JsonDisplay() if as_json else TerminalDisplay() if sys.stdout.isatty() else PlainDisplay()


def print_json(view: BaseModel) -> None:
    print(printable_json(view.model_dump(mode="json")))


def plan_lines(tasks: Iterable[PlannedTask]) -> list[str]:
    def line(task: PlannedTask) -> str:
        after = f", after {' and '.join(task.depends_on)}" if task.depends_on else ""
        return indented(f"-> {task.agent}{f' ({task.id}{after})' if task.id else ''}: {task.task}")

    return list(map(line, tasks))


def entry_lines(entry: Pending) -> list[str]:
    """Return the lines that show a pending entry. A tool's arguments are complete, with control characters escaped."""
    if entry.kind == "plan":
        return [f"Plan {entry.round}:", *plan_lines(entry.dispatches)]
    if entry.tool:
        return [one_line(f"{entry.agent} wants to call {entry.tool} with:"), printable_json(entry.arguments)]
    options = (f"  {number}. {one_line(option)}" for number, option in enumerate(entry.options, 1))
    return [indented(f"{entry.agent} asks: {entry.question}"), *options]


class Display:
    """The base class of displays, which calls a hook for each event of a run.

    It is a context manager, which is entered while the run proceeds, and exited while the user is asked something.
    """

    state: RunState

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def show(self, event: LogEvent) -> None:
        if isinstance(event, RunStarted):
            self.state = RunState()
        self.state.add(event)
        match event:
            case TurnStarted():
                self.started(self.state.turns[event.turn_id])
            case TurnDelta(waiting=ProviderWait() as waiting):
                self.show_status(event.turn_id, event.agent, _wait_line(waiting))
            case TurnDelta(summarised=Summarised(jobs=jobs)):
                self.show_status(
                    event.turn_id, event.agent, f"(summarised the first {jobs} questions, to fit its window)"
                )
            case TurnDelta():
                self.wrote(event)
            case ToolFinished():
                self.show_status(
                    event.turn_id, event.agent, _tool_line(self.state.turns[event.turn_id].tool_calls[event.call - 1])
                )
            case TurnFinished() | TurnFailed():
                self.ended(self.state.turns[event.turn_id].view())
            case PlanProposed() if self.state.started.strategy != LEADER:
                self.planned(plan_lines(event.dispatches))

    def started(self, turn: TurnState) -> None:
        pass

    def wrote(self, delta: TurnDelta) -> None:
        pass

    def show_status(self, turn_id: str, agent: str, line: str) -> None:
        """Show a status line in a turn: a tool's result, a wait for the provider, or a note that it summarised."""

    def ended(self, turn: TurnView) -> None:
        pass

    def planned(self, lines: list[str]) -> None:
        """Show a supervisor's plan. A leader's plan is shown as part of its turn."""

    def conclude(self, run: RunView) -> None:
        """Show a run's answer, token usage, warnings and error."""
        if run.final is not None:
            cut_off = bool(run.turns) and run.turns[-1].truncated
            self.show_answer(printable(run.final.strip()) + (f"\n{_TRUNCATED}" if cut_off else ""))
        if run.usage.total.total_tokens or run.final is not None:
            print(_usage_line(run.usage), flush=True)
        early = (
            [f"The run was stopped early ({run.stop_reason})."] if run.final and run.stop_reason != "answered" else []
        )
        for warning in (*early, *run.warnings):
            print(f"Warning: {indented(warning)}", file=sys.stderr)
        if run.detail:
            self.refuse(run.detail)

    def refuse(self, reason: str) -> None:
        print(f"Error: {indented(reason)}", file=sys.stderr)

    def show_answer(self, answer: str) -> None:
        print(f"\nAnswer:\n{answer}\n")


class PlainDisplay(Display):
    """Prints only whole lines, each after its agent's name, since several agents write at the same time."""

    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}
        self._shown = defaultdict[str, Counter[str]](Counter)
        self._to_skip: dict[str, Counter[str]] = {}
        """The lines already printed for each resumed turn, which emits its earlier lines again."""

    def started(self, turn: TurnState) -> None:
        turn_id = turn.start.turn_id
        if turn.start.attempt > 1:
            self._unfinished.pop(turn_id, None)
            shown = self._shown.pop(turn_id, Counter())
            self._to_skip[turn_id] = shown if turn.start.resumed else Counter()
            if not turn.start.resumed:
                self._print(turn.start.agent, "(interrupted, and starting again)")

    def wrote(self, delta: TurnDelta) -> None:
        text = self._unfinished.get(delta.turn_id, "") + delta.text
        lines, _, self._unfinished[delta.turn_id] = text.rpartition("\n")
        self._print(delta.agent, lines, delta.turn_id)

    def show_status(self, turn_id: str, agent: str, line: str) -> None:
        self._print(agent, f"{self._unfinished.pop(turn_id, '')}\n{line}", turn_id)

    def ended(self, turn: TurnView) -> None:
        self._print(
            turn.agent, "\n".join([self._unfinished.pop(turn.turn_id, ""), *_closing_lines(turn)]), turn.turn_id
        )

    def planned(self, lines: list[str]) -> None:
        self._print("plan", "\n".join(lines))

    def _print(self, speaker: str, lines: str, turn_id: str = "") -> None:
        for line in filter(str.strip, lines.split("\n")):
            self._shown[turn_id][line] += 1
            if self._shown[turn_id][line] > self._to_skip.get(turn_id, Counter()).get(line, 0):
                print(f"[{one_line(speaker)}] {printable(line)}", flush=True)


class TerminalDisplay(Display):
    """Shows a live panel for each running turn. A finished turn moves up into the scrollback."""

    def __init__(self) -> None:
        self._console = Console()
        self._lanes: dict[str, TurnState] = {}
        self._colours: dict[str, str] = {}
        self._live = Live(console=self._console, get_renderable=self._in_flight, transient=True, refresh_per_second=15)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def started(self, turn: TurnState) -> None:
        self._colours.setdefault(turn.start.agent, _COLOURS[len(self._colours) % len(_COLOURS)])
        self._lanes[turn.start.turn_id] = turn

    def ended(self, turn: TurnView) -> None:
        del self._lanes[turn.turn_id]
        self._live.refresh()
        if turn.error or turn.dispatches or not turn.leads:
            text = "\n".join([*map(_tool_line, turn.tool_calls), turn.text.strip(), *_closing_lines(turn)])
            self._console.print(self._lane(turn, Text(printable(text).strip())))

    def planned(self, lines: list[str]) -> None:
        self._console.print(Panel(Text("\n".join(lines)), title="Plan", title_align="left"))

    def show_answer(self, answer: str) -> None:
        self._console.print(Panel(Text(answer), title="Answer", title_align="left", border_style="green"))

    def _in_flight(self) -> RenderableType:
        turns = [lane.view() for lane in list(self._lanes.values())]  # A copy: this runs in rich's own thread.
        height = max(self._console.height // max(len(turns), 1) - 3, 1)
        width = self._console.width - 4
        texts = (
            "\n".join(
                [
                    *map(_tool_line, turn.tool_calls),
                    turn.text[-height * width :],
                    *map(_wait_line, filter(None, [turn.waiting])),
                ]
            )
            for turn in turns
        )
        tails = [(turn, Text(printable(text).strip() or "…")) for turn, text in zip(turns, texts, strict=True)]
        return Group(*(self._lane(turn, Group(*tail.wrap(self._console, width)[-height:])) for turn, tail in tails))

    def _lane(self, turn: TurnView, content: RenderableType) -> Panel:
        title = Text(one_line(turn.agent), "bold")
        if not turn.leads:
            title.append(f"  {one_line(turn.message)}", "not bold")
        colour = "red" if turn.error else self._colours[turn.agent]
        return Panel(content, title=title, title_align="left", border_style=colour)


class JsonDisplay(Display):
    """Prints only the finished run, or the error, as JSON."""

    def conclude(self, run: RunView) -> None:
        print_json(run)

    def refuse(self, reason: str) -> None:
        print_json(Conclusion(status=Status.FAILED, error="refused", detail=reason))


def _tool_line(call: ToolCallView) -> str:
    arguments, result = (truncate(one_line(text), _TOOL_CHARS) for text in (call.arguments, call.result or "…"))
    return f"{call.tool} {arguments} => {result}"


def _wait_line(waiting: ProviderWait) -> str:
    return f"(waiting until {waiting.retry_at.astimezone():%H:%M:%S}. {one_line(waiting.reason)})"


def _closing_lines(turn: TurnView) -> list[str]:
    return [
        *plan_lines(turn.dispatches),
        *([_TRUNCATED] if turn.truncated else []),
        *([f"{turn.status}: {turn.detail}"] if turn.error else []),
    ]


def _usage_line(usage: RunUsage) -> str:
    total, estimated = usage.total, ", estimated" if usage.estimated else ""
    tokens = f"Tokens: {total.total_tokens} ({total.prompt_tokens} in, {total.completion_tokens} out{estimated})"
    return f"{tokens}. Cost: {usage.cost:.4g}" if usage.cost else tokens
