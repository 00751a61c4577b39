"""Parts a model's thinking from its answer, where both come in the text."""

import re
from collections.abc import Mapping
from functools import lru_cache

Tags = Mapping[str, str]
"""Each closing tag by its opening tag."""

THINK = "<think>"
_ORDINARY_WORDS = ("thinking", "thought", "reasoning")
TAGS: Tags = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "seed:think", "mm:think", *_ORDINARY_WORDS)},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OF_ORDINARY_WORD = re.compile(f"<({'|'.join(_ORDINARY_WORDS)})>")


def tags_after(prompt: str) -> Tags:
    """Return the tags of a reply to `prompt`. One that the prompt itself names is a format that its author wants."""
    named = {match[0] for match in _OF_ORDINARY_WORD.finditer(prompt)}
    return {opening: closing for opening, closing in TAGS.items() if opening not in named} if named else TAGS


def split_thinking(text: str, tags: Tags = TAGS) -> tuple[str, str]:
    """A whole message as (answer, thinking)."""
    if opening := _opening_of(start := text.lstrip(), tags):
        thinking, _, answer = start[len(opening) :].partition(tags[opening])
        return answer.lstrip(), thinking.strip()
    # Some chat templates write the opening tag into the prompt, so only the closing one comes back.
    for opening, closing in tags.items():
        if closing in text and (close := _lone(closing).search(text)):
            before = text[: close.start()]
            in_code = before.count("`") % 2 and not before.endswith("\n")
            # A tag that is an ordinary word is also found in documents, so it counts only at the end of a line.
            is_of_a_document = _OF_ORDINARY_WORD.fullmatch(opening) and (
                before.count("```") % 2 or text[close.end() : close.end() + 1] != "\n"
            )
            if not (in_code or is_of_a_document or opening in before):
                return text[close.end() :].lstrip(), before.strip()
    return text, ""


@lru_cache
def _lone(closing: str) -> re.Pattern[str]:
    """A tag between quotes or spaces is one that the answer talks about."""
    return re.compile(rf"""(?<![ `'"]){re.escape(closing)}|{re.escape(closing)}(?![ `'".,])""")


def _opening_of(text: str, tags: Tags) -> str | None:
    return next((opening for opening in tags if text.startswith(opening)), None)


class ThinkingSplitter:
    """Does the same piece by piece, holding back only what may be the start of a tag.

    Thinking with no opening tag looks like an answer until it closes, so here it passes as one.
    """

    def __init__(self, tags: Tags) -> None:
        self._tags = tags
        self._held = ""
        self._closing: str | None = None
        """The tag that will end the thinking which is under way."""
        self._has_thought = False
        self._answering = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The next (answer, thinking) that is certain."""
        if self._answering:
            return piece, ""
        text, self._held = self._held + piece, ""
        if not self._closing:
            text = text.lstrip()
            if self._has_thought:
                self._answering = bool(text)
                return text, ""
            if not (opening := _opening_of(text, self._tags)):
                if any(each.startswith(text) for each in self._tags):
                    self._held = text
                    return "", ""
                self._answering = True
                return text, ""
            self._closing, text = self._tags[opening], text[len(opening) :]

        thinking, closed, after = text.partition(self._closing)
        if closed:
            self._closing, self._has_thought = None, True
            return self.feed(after)[0], thinking
        for start in range(max(len(text) - len(self._closing), 0), len(text)):
            if self._closing.startswith(text[start:]):
                text, self._held = text[:start], text[start:]
                break
        return "", text

    def rest(self) -> tuple[str, str]:
        """What was held back, once no more is coming."""
        return ("", self._held) if self._closing else (self._held, "")
