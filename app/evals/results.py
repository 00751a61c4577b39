"""The results file: a JSON line for each finished run, from which an evaluation resumes."""

import asyncio
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from muster.exceptions import ConfigError
from muster.run.views import RunView, Status
from muster.security import without_known_secrets

_OPENING = b'{"kind":"'


class TurnRecord(BaseModel, frozen=True):
    agent: str
    part: str | None = None
    text: str
    error: str | None = None


class TrialResult(BaseModel, frozen=True):
    """One finished run, of a contender or of the judge. It holds no score, so that any scorer can read it."""

    kind: Literal["run", "judge"]
    key: str
    """A hash of the case, the contender and the repeat."""
    contender: str
    case: str
    repeat: int
    answer: str | None
    """None where the run has failed."""
    error: str | None = None
    warnings: list[str] = []
    prompt_tokens: int = 0
    completion_tokens: int = 0
    tokens: int = 0
    estimated: bool = False
    """Whether we counted some of the tokens, for want of the provider's figure."""
    cost: float | None = None
    """None where a model that it called has no price."""
    seconds: float = 0
    turns: list[TurnRecord] = []

    @classmethod
    def of(cls, run: RunView, secrets: Sequence[str], **labels: object) -> Self:
        """A program or a tool may put a key into an answer, so `secrets` are taken out of every text."""

        def safe(text: str | None) -> str | None:
            return text and without_known_secrets(text, *secrets)

        total = run.usage.total
        is_priced = all(turn.usage.cost for turn in run.turns if turn.usage.total_tokens)
        has_answered = run.status is Status.SUCCEEDED
        return cls.model_validate(
            {
                "answer": safe(run.final or "") if has_answered else None,
                "error": None if has_answered else safe(": ".join(filter(None, (run.error, run.detail)))),
                "warnings": list(map(safe, run.warnings)),
                "prompt_tokens": total.prompt_tokens,
                "completion_tokens": total.completion_tokens,
                "tokens": total.total_tokens,
                "estimated": run.usage.estimated,
                "cost": run.usage.cost if is_priced else None,
                "seconds": ((run.ended_at or run.created_at) - run.created_at).total_seconds(),
                "turns": [
                    {
                        "agent": turn.agent,
                        "part": turn.part,
                        "text": safe(turn.text),
                        "error": safe(turn.detail or turn.error),
                    }
                    for turn in run.turns
                ],
            }
            | labels
        )


class ResultsFile:
    """Only ever appended to. Of the results with one key, the last counts."""

    def __init__(self, path: Path) -> None:
        """Read what the file holds. Raises `ConfigError` if it cannot be written, or holds anything else."""
        self.path = path
        self._by_key: dict[str, list[TrialResult]] = {}
        self._writing = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(0)
                line = b"\n"
                for number, line in enumerate(file, 1):
                    self._read(line, number)
                if not line.endswith(b"\n"):
                    file.write(b"\n")
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}. Choose another file with --results.") from None

    def all(self, key: str) -> list[TrialResult]:
        return self._by_key.get(key, [])

    def latest(self, key: str) -> TrialResult | None:
        return next(reversed(self.all(key)), None)

    async def add(self, result: TrialResult) -> None:
        """The line reaches the disk even if this is cancelled."""
        self._by_key.setdefault(result.key, []).append(result)
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._append, result))

    def _append(self, result: TrialResult) -> None:
        with self._writing, self.path.open("ab") as file:
            file.write(result.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _read(self, line: bytes, number: int) -> None:
        try:
            result = TrialResult.model_validate_json(line)
        except ValidationError as error:
            # A process that is killed as it writes leaves the start of a line. That run is done again.
            is_torn = error.errors()[0]["type"] == "json_invalid" and _OPENING.startswith(line.strip()[: len(_OPENING)])
            if not is_torn:
                raise ConfigError(
                    f"{self.path}: line {number}: this is no result. Remove it, or choose another file with --results."
                ) from None
        else:
            self._by_key.setdefault(result.key, []).append(result)
