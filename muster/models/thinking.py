"""Parts a model's thinking from its answer, where both come in the text."""

import re

_OPEN, _CLOSE = "<think>", "</think>"

# A tag between quotes or spaces is one that the answer talks about.
_LONE_CLOSE = re.compile(r"""(?<![ `'"])</think>|</think>(?![ `'".,])""")


def split_thinking(text: str) -> tuple[str, str]:
    """A whole message as (answer, thinking)."""
    if text.lstrip().startswith(_OPEN):
        thinking, _, answer = text.lstrip()[len(_OPEN) :].partition(_CLOSE)
        return answer.lstrip(), thinking.strip()
    # Some chat templates write the opening tag into the prompt, so only the closing one comes back.
    if _CLOSE in text and (close := _LONE_CLOSE.search(text)):
        before = text[: close.start()]
        in_code = before.count("`") % 2 and not before.endswith("\n")
        if not (in_code or _OPEN in before):
            return text[close.end() :].lstrip(), before.strip()
    return text, ""


class ThinkingSplitter:
    """Does the same piece by piece, holding back only what may be the start of a tag.

    Thinking with no opening tag looks like an answer until it closes, so here it passes as one.
    """

    def __init__(self) -> None:
        self._held = ""
        self._thinking = False
        self._has_thought = False
        self._answering = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The next (answer, thinking) that is certain."""
        if self._answering:
            return piece, ""
        text, self._held = self._held + piece, ""
        if not self._thinking:
            text = text.lstrip()
            if self._has_thought:
                self._answering = bool(text)
                return text, ""
            if not text.startswith(_OPEN):
                if _OPEN.startswith(text):
                    self._held = text
                    return "", ""
                self._answering = True
                return text, ""
            self._thinking, text = True, text[len(_OPEN) :]

        thinking, closed, after = text.partition(_CLOSE)
        if closed:
            self._thinking, self._has_thought = False, True
            return self.feed(after)[0], thinking
        start = text.rfind("<")
        if start >= 0 and _CLOSE.startswith(text[start:]):
            text, self._held = text[:start], text[start:]
        return "", text

    def rest(self) -> tuple[str, str]:
        """What was held back, once no more is coming."""
        return ("", self._held) if self._thinking else (self._held, "")
