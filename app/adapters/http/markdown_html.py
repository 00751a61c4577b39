"""Turns Markdown into HTML, within limits. Only the console needs it, so it is imported when first used."""

import re
import time
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

_MAX_ADDRESS_CHARS = 1_000_000
"""The total length of all link addresses. A text with more is shown unrendered."""
_MAX_SECONDS = 1
"""The CPU time allowed for rendering. A text that needs more is shown unrendered."""
_MAX_DEPTH = 40
"""The deepest nesting allowed. A text that nests deeper is shown unrendered."""
_SAFE_LINK = re.compile(r"https?://|mailto:", re.I)


class _LimitExceeded(Exception):
    """Rendering exceeded a limit. A few kB of Markdown can take minutes, or expand to many MB of HTML."""


class _SafeRenderer(RendererHTML):
    """Renders HTML that loads nothing from elsewhere."""

    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Render an image as text. Loading it would send its host whatever the model put into the address."""
        _count_address(tokens[idx], env)
        return escapeHtml(f"[{tokens[idx].content}: {tokens[idx].attrs['src']}]")

    def link_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        _count_address(tokens[idx], env)
        tokens[idx].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        return self.renderToken(tokens, idx, options, env)

    def td_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Align a cell with `align`, as a strict Content-Security-Policy forbids `style`."""
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["align"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    th_open = td_open


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


def _count_address(link: Token, env: EnvType) -> None:
    """Count a link's address against the limit. A reference link repeats its address each time that it is used."""
    env["address_chars"] += sum(len(str(value)) for value in link.attrs.values())
    if env["address_chars"] > _MAX_ADDRESS_CHARS:
        raise _LimitExceeded


def _within_limits(state: StateBlock | StateInline, *_: object) -> bool:
    """Enforce the limits, as a parser rule that never matches. The parser's own depth limit drops text silently."""
    if state.level > _MAX_DEPTH or time.thread_time() > state.env["until"]:
        raise _LimitExceeded
    return False


def rendered(text: str) -> str:
    """Return `text` as HTML, or escaped inside `<pre>` if rendering it exceeds a limit."""
    try:
        return str(_parser.render(text, {"until": time.thread_time() + _MAX_SECONDS, "address_chars": 0}))
    except _LimitExceeded:
        return f"<pre>{escapeHtml(text)}</pre>"


_parser = _Parser("js-default", {"html": False, "breaks": True}, renderer_cls=_SafeRenderer)
_parser.block.ruler.before("table", "limits", _within_limits)
_parser.inline.ruler.before("text", "limits", _within_limits)
