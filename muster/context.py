"""Context policies, which limit how much of the conversation an agent is shown, and helpers that shorten text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from muster.exceptions import ConfigError
from muster.memory import as_chat
from muster.validation import validated

_ELLIPSIS = "…"


class ContextConfig(BaseModel, frozen=True):
    """A policy as a config file or a request writes it."""

    window: NonNegativeInt | None = None
    max_chars: NonNegativeInt | None = None
    hide_own: bool = False
    hide_own_statements: bool = False


@dataclass
class ContextPolicy:
    """Limits how much of the conversation an agent is shown. None means no limit."""

    window: int | None = None
    """How many of the latest messages a debater sees."""
    max_chars: int | None = None
    """The longest form of each such message, and of the text that a strategy passes from one agent to the next."""
    hide_own_statements: bool = False

    @classmethod
    def from_dict(cls, values: Mapping[str, Any] | None) -> "ContextPolicy | None":
        """Build a policy from a mapping, or return None if the mapping is empty or None."""
        if values is None or values == {}:
            return None
        config = validated(ContextConfig, values, lambda problem: ConfigError(f"context: {problem}"))
        return cls(config.window, config.max_chars, config.hide_own or config.hide_own_statements)


def truncate(text: object, max_chars: int | None) -> str:
    """Return the first `max_chars` characters, followed by `…` if there were more."""
    whole = str(text)
    return whole if max_chars is None or len(whole) <= max_chars else whole[: max(max_chars, 0)] + _ELLIPSIS


def keep_end(text: str, max_chars: int | None) -> str:
    """Return the last `max_chars` characters, preceded by `…` if there were more."""
    return text if max_chars is None or len(text) <= max_chars else _ELLIPSIS + text[len(text) - max_chars :]


def build_context(
    prompt: str, messages: Iterable[Mapping[str, Any]], policy: ContextPolicy | None, agent_name: str | None = None
) -> list[dict[str, str]]:
    """Return the prompt, and then the `messages` that the policy shows to this agent, labelled by speaker."""
    policy = policy or ContextPolicy()
    history = list(messages)
    if history and (history[0].get("role"), history[0].get("content")) == ("user", prompt):
        del history[0]
    if policy.window is not None:
        history = history[-policy.window :] if policy.window > 0 else []
    if policy.hide_own_statements and agent_name is not None:
        history = [each for each in history if (each.get("role"), each.get("agent")) != ("assistant", agent_name)]
    shortened = ({**each, "content": truncate(each.get("content", ""), policy.max_chars)} for each in history)
    return [{"role": "user", "content": prompt}, *as_chat(shortened, with_speaker=True)]
