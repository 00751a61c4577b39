"""Tokens and what they cost."""

from dataclasses import dataclass, field

from pydantic import BaseModel, NonNegativeFloat

_MAX_TOKENS = 10**8


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens and the cost of one model call, or the sum of several."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that the provider had cached."""
    cost: float = 0.0
    """In the currency of the model's price; 0 where it has none."""
    estimated: bool = False
    """Whether any of this is an estimate, because the provider gave no count."""
    other_tokens: int = 0
    """What the provider's total holds besides prompt and completion. Gemini counts thinking there."""
    model: str = field(default="", compare=False)
    """The model's name in the config. A sum keeps the first name."""
    cache_write_tokens: int = 0
    """The part of `prompt_tokens` that the provider has put into its cache, which may cost more than the rest."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens + self.other_tokens

    def counts(self) -> dict[str, int]:
        """Return the token counts under the names that the chat-completions API uses."""
        return {key: getattr(self, key) for key in ("prompt_tokens", "completion_tokens", "total_tokens")}

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cost + other.cost,
            self.estimated or other.estimated,
            self.other_tokens + other.other_tokens,
            self.model or other.model,
            self.cache_write_tokens + other.cache_write_tokens,
        )


def reported_usage(prompt: int, completion: int, total: int, cache_read: int, cache_write: int) -> Usage | None:
    """Build a `Usage` from a provider's counts.

    Return None for impossible counts, which would refund a budget or overflow a column.
    """
    if not all(0 <= count <= _MAX_TOKENS for count in (prompt, completion, total)):
        return None
    read, other = min(max(cache_read, 0), prompt), max(total - prompt - completion, 0)
    written = min(max(cache_write, 0), prompt - read)
    return Usage(prompt, completion, read, other_tokens=other, cache_write_tokens=written)


class Price(BaseModel, frozen=True):
    """A model's prices per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    """For this and `cached_input`, None means the same as `input`."""

    def of(self, usage: Usage) -> float:
        read, write = (self.input if rate is None else rate for rate in (self.cached_input, self.cache_write))
        fresh = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
        prompt = fresh * self.input + usage.cached_tokens * read + usage.cache_write_tokens * write
        return (prompt + (usage.total_tokens - usage.prompt_tokens) * self.output) / 1e6


def estimate_tokens(text: str) -> int:
    """Estimate one token for three bytes of UTF-8. That is one per Chinese character, and somewhat high for English."""
    return (len(text.encode()) + 2) // 3
