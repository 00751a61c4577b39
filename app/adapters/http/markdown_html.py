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
"""Of the links in rendered Markdown together. Past it, the text is shown plain."""
_MAX_SECONDS = 1
"""Of processor time for rendering Markdown. Past it, the text is shown plain."""
_MAX_DEPTH = 40
"""Of nesting in Markdown. Past it, the text is shown plain."""
_SAFE_LINK = re.compile(r"https?://|mailto:", re.I)


class _TooMuch(Exception):
    """A few kB can stand for minutes of work, or for many MB of HTML."""


class _Inert(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """As text: loading it would tell its host what the model put into the address."""
        _count_address(tokens[idx], env)
        return escapeHtml(f"[{tokens[idx].content}: {tokens[idx].attrs['src']}]")

    def link_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        _count_address(tokens[idx], env)
        tokens[idx].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        return self.renderToken(tokens, idx, options, env)

    def td_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """A strict Content-Security-Policy allows no `style`."""
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["align"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    th_open = td_open


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


def _count_address(link: Token, env: EnvType) -> None:
    """A reference repeats its address each time that it is used."""
    env["address_chars"] += sum(len(str(value)) for value in link.attrs.values())
    if env["address_chars"] > _MAX_ADDRESS_CHARS:
        raise _TooMuch


def _within_limits(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that matches nothing. Past the parser's own limit on depth, it would drop the rest without a word."""
    if state.level > _MAX_DEPTH or time.thread_time() > state.env["until"]:
        raise _TooMuch
    return False


def rendered(text: str) -> str:
    try:
        return str(_parser.render(text, {"until": time.thread_time() + _MAX_SECONDS, "address_chars": 0}))
    except _TooMuch:
        return f"<pre>{escapeHtml(text)}</pre>"


_parser = _Parser("js-default", {"html": False, "breaks": True}, renderer_cls=_Inert)
_parser.block.ruler.before("table", "limits", _within_limits)
_parser.inline.ruler.before("text", "limits", _within_limits)
