"""Renders a model's Markdown as HTML in which nothing runs or loads."""

import asyncio
import re
from collections.abc import Sequence

from fastapi import APIRouter
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from pydantic import Field

from app.adapters.http.routing import Route, User
from app.bodies import Body, View

router = APIRouter(route_class=Route, tags=["console"])

_MAX_CHARS = 200_000
_SAFE_LINK = re.compile(r"https?://|mailto:", re.I)


class Markdown(Body):
    text: str = Field(max_length=_MAX_CHARS)


class Html(View):
    html: str


class _Inert(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """As text: loading it would tell its host what the model put into the address."""
        return escapeHtml(f"[{tokens[idx].content}: {tokens[idx].attrs['src']}]")

    def link_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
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


_parser = _Parser("js-default", {"html": False, "maxNesting": 20}, renderer_cls=_Inert)


@router.post("/api/markdown")
async def render_markdown(body: Markdown, caller: User) -> Html:
    """CommonMark with tables. HTML and images stay text, and so does any link but to the web or to an email address."""
    return Html(html=await asyncio.to_thread(_parser.render, body.text))
