"""The route that renders a model's Markdown as HTML in which nothing runs or loads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter
from pydantic import Field

from app.adapters.http.routing import Route, User
from app.bodies import Body
from muster import extras
from muster.run.views import View

router = APIRouter(route_class=Route, tags=["console"])

_MAX_CHARS = 200_000
"""The longest text that may be sent for rendering."""


class Markdown(Body):
    text: str = Field(max_length=_MAX_CHARS)


class Html(View):
    html: str


_one_at_a_time = ThreadPoolExecutor(1, "muster-markdown")


@router.post("/api/markdown")
async def render_markdown(body: Markdown, caller: User) -> Html:
    """Render CommonMark with tables, keeping line breaks.

    HTML and images are shown as text, and so is any link that is not to a web page or an email address.
    """
    renderer = await extras.load("app.adapters.http.markdown_html")
    return Html(html=await asyncio.get_running_loop().run_in_executor(_one_at_a_time, renderer.rendered, body.text))
