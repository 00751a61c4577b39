"""The ways a call to a remote server fails, in words that a caller may see."""

import re
from typing import Any

import aiohttp
import orjson

from app.errors import UpstreamError
from muster.models.failures import quote
from muster.security import without_secrets

_ADDRESS = re.compile(
    r"""\b[a-z][\w+]*://[^\s'"]+           # a URL
      | \b[A-Za-z]:\\[^\s'"]+              # a Windows path
      | (?<![\w/])[.~]*/[^\s'"]+           # any other path
      | \b\d{1,3}(?:\.\d{1,3}){3}\b        # an IP address""",
    re.ASCII | re.VERBOSE,
)


class Unreachable(UpstreamError):
    """It is down or slow, or something else answers in its place. What was asked may have been done all the same."""

    phrase = "upstream unreachable"

    def __init__(self, server: str, cause: str) -> None:
        super().__init__(f"{server} {cause}. Try again, or have the operator run `muster doctor`.")
        self.fact = f"{server} {cause}"


class Refusal(UpstreamError):
    """The server itself has said no."""

    def __init__(self, server: str, code: int, said: str) -> None:
        super().__init__(f"{server} answered HTTP {code}" + (f": {said}." if said else "."))
        self.code = code
        self.said = said

    def misses(self, thing: str) -> bool:
        """A wrong URL gives a 404 too, but one that names nothing."""
        return self.code == 404 and thing in self.said.lower()


def is_transient(error: UpstreamError) -> bool:
    """Whether the same call is worth another try."""
    return isinstance(error, Unreachable) or (isinstance(error, Refusal) and error.code >= 500)


def public_text(text: object) -> str:
    """A server's own words, shortened, without its paths and addresses or a provider's key."""
    return quote(_ADDRESS.sub("...", text[:2000]), without_secrets) if isinstance(text, str) else ""


def refusal(server: str, code: int, body: bytes) -> UpstreamError:
    """The error for an answer that is not a 2xx."""
    if 300 <= code < 400:
        return Unreachable(server, f"answered with a redirect (HTTP {code}), so upstream.url is not its final address")
    if code == 500 and not _is_html(body):  # Its words would be an exception's, with hosts and users in them.
        return Refusal(server, code, "it failed inside, and its log has the cause")
    try:
        said = _said_in(orjson.loads(body))
    except ValueError:
        return Unreachable(server, f"answered HTTP {code} {form_of(body)}")
    if code in (502, 503, 504):
        return Unreachable(server, f"answered HTTP {code}" + (f": {said}" if said else ""))
    return Refusal(server, code, said)


def form_of(body: bytes) -> str:
    return "in HTML, as a proxy or a web page does" if _is_html(body) else "in a form that is not its API's"


def network_cause(error: aiohttp.ClientError) -> str:
    """Never the error's own text, which holds the server's address."""
    if isinstance(error, aiohttp.ClientSSLError):
        return "could not be reached: its TLS handshake or certificate failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "could not be reached: its host name is unknown"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "could not be reached: it takes no connection"
    if isinstance(error, aiohttp.ClientResponseError):
        return "did not answer in HTTP, or a proxy refused the way to it"
    return "broke the connection off"


def _is_html(body: bytes) -> bool:
    return body.lstrip().startswith(b"<")


def _said_in(error: Any) -> str:
    if isinstance(error, list) and error:
        return _said_in(error[0])
    if isinstance(error, dict):
        # A validation error also echoes its input, which may be a password.
        return _said_in(error.get("detail") or error.get("message") or error.get("msg"))
    return public_text(error)
