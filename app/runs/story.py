"""What a run's events add up to. Its view, its replay after a crash and `muster ask` all read it from here."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from app.runs.events import (
    CANCELLED,
    REFUSED,
    Event,
    PlanDecided,
    PlanProposed,
    RunFinished,
    RunStarted,
    ToolFinished,
    ToolStarted,
    TurnDelta,
    TurnEnd,
    TurnFailed,
    TurnFinished,
    TurnStarted,
    now,
)
from app.runs.views import Conclusion, RunUsage, RunView, Tokens, ToolCallView, TurnView
from muster.models.usage import Usage


@dataclass(slots=True, eq=False)
class TurnStory:
    """The latest attempt at one turn."""

    start: TurnStarted
    pieces: list[str] = field(default_factory=list)
    tool_calls: list[ToolCallView] = field(default_factory=list)
    end: TurnEnd | None = None

    @property
    def text(self) -> str:
        return self.end.text if self.end else "".join(self.pieces)

    @property
    def usage(self) -> Usage:
        return self.end.usage.as_usage() if self.end else Usage()

    @property
    def duration_ms(self) -> float:
        return ((self.end.at if self.end else now()) - self.start.at).total_seconds() * 1000

    @property
    def names(self) -> dict[str, Any]:
        """The fields that each of its events has."""
        return {"turn_id": self.start.turn_id, "agent": self.start.agent, "attempt": self.start.attempt}

    def view(self) -> TurnView:
        end = self.end
        failure = isinstance(end, TurnFailed) and ("cancelled" if end.error == CANCELLED else "failed")
        status = {"status": failure or ("succeeded" if end else "running"), "partial": bool(failure or not end)}
        told = vars(self.start) | (vars(end) if end else {"text": self.text})
        return TurnView.model_validate(told | status | {"tool_calls": self.tool_calls})


class Story:
    def __init__(self, terms: RunStarted) -> None:
        self.terms = terms
        self.turns: dict[str, TurnStory] = {}
        self.plans: dict[int, PlanProposed] = {}
        self.decisions: dict[int, PlanDecided] = {}
        self.settled: frozenset[str] = frozenset()
        """The turns that had ended by the latest decision."""

    def add(self, event: Event) -> None:
        match event:
            case TurnDelta():
                self.turns[event.turn_id].pieces.append(event.text)
            case TurnStarted():
                self.turns[event.turn_id] = TurnStory(event)
            case ToolStarted():
                self.turns[event.turn_id].tool_calls.append(ToolCallView(tool=event.tool, arguments=event.arguments))
            case ToolFinished():
                calls, outcome = self.turns[event.turn_id].tool_calls, {"result": event.result, "failed": event.failed}
                calls[event.call - 1] = calls[event.call - 1].model_copy(update=outcome)
            case TurnFinished() | TurnFailed():
                self.turns[event.turn_id].end = event
                self.turns[event.turn_id].pieces.clear()
            case PlanProposed():
                self.plans[event.round] = event
            case PlanDecided():
                self.decisions[event.round] = event
                self.settled = frozenset(self.turns)

    @property
    def open_turns(self) -> list[TurnStory]:
        return [turn for turn in self.turns.values() if not turn.end]

    @property
    def calls(self) -> list[Usage]:
        """What each turn has spent that was taken and has ended."""
        ended = (turn for turn in self.turns.values() if turn.end)
        return [turn.usage for turn in ended if not (isinstance(turn.end, TurnFailed) and turn.end.error == REFUSED)]

    @property
    def seconds_at_work(self) -> float:
        """Since it began, less its waits for decisions."""
        waits = ((decided.at - self.plans[number].at).total_seconds() for number, decided in self.decisions.items())
        return (now() - self.terms.at).total_seconds() - sum(waits)

    def view(self, standing: Conclusion, ended_at: datetime | None = None) -> RunView:
        terms, number = self.terms, len(self.plans)
        decided = self.decisions.get(number)
        plan = decided if decided and decided.decision == "approve" else self.plans.get(number)
        return RunView(
            **standing.model_dump(exclude={"warnings"}),
            warnings=[*terms.warnings, *standing.warnings],
            run_id=terms.run_id,
            strategy=terms.strategy,
            thread_ids=terms.thread_ids,
            usage=self._usage(),
            turns=[turn.view() for turn in self.turns.values()],
            plan=plan.dispatches if plan else None,
            round=number,
            created_at=terms.at,
            ended_at=ended_at,
        )

    def close(self, conclusion: Conclusion) -> tuple[list[TurnFailed], RunFinished]:
        """The events that end it so: a failure for each turn that is cut short, and the last. They are added here."""
        why = {"error": conclusion.error, "detail": conclusion.detail}
        failures = [TurnFailed(**turn.names | why, text=turn.text) for turn in self.open_turns]
        for failure in failures:
            self.add(failure)
        return failures, RunFinished(**vars(self.view(conclusion, now())))

    def _usage(self) -> RunUsage:
        by_agent = defaultdict[str, Usage](Usage)
        for turn in self.turns.values():
            by_agent[turn.start.agent] += turn.usage
        total = sum(by_agent.values(), Usage())
        return RunUsage(
            total=Tokens(**total.counts()),
            agents={name: Tokens(**usage.counts()) for name, usage in by_agent.items() if usage.total_tokens},
            cache_hits=sum(isinstance(turn.end, TurnFinished) and turn.end.cached for turn in self.turns.values()),
            cost=total.cost,
            estimated=total.estimated,
        )
