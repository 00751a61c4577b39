"""The kinds of value in a config, each read as people write it."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, SecretStr
from pydantic_settings import NoDecode

from muster.validation import folded, split_commas

T = TypeVar("T")


def without_empties(section: Any) -> Any:
    """An empty value, such as `${UNSET:-}` leaves, means the default."""
    if not isinstance(section, dict):
        return section
    return {key: value for key, value in section.items() if folded(value) not in ("", [], {})}


def from_home(path: Path | str) -> Path:
    # Unlike pathlib's, this takes a `~name` that is nobody's for a plain name, as shells do.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _as_list(written: Any) -> Any:
    return json.loads(written) if isinstance(written, str) and written.startswith("[") else split_commas(written)


def _as_origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[\w+.-]+://[^/]+/*", origin):
        raise ValueError("An origin has a scheme and no path, as in http://localhost:3000")
    return origin.rstrip("/").lower()


def _as_prefix(prefix: str) -> str:
    steps = prefix.strip("/")
    if steps and not re.fullmatch(r"[\w~-][\w.~-]*(/[\w~-][\w.~-]*)*", steps, re.ASCII):
        raise ValueError("A prefix is a plain path, as in /muster")
    return steps and f"/{steps}"


def _fits_header(secret: SecretStr) -> SecretStr:
    if not (secret.get_secret_value().isascii() and secret.get_secret_value().isprintable()):
        raise ValueError("This has characters that no key or token has. Use ASCII, or paste it again")
    return secret


def signing_key(secret: SecretStr) -> bytes:
    """Read a webhook's secret as Standard Webhooks writes it. Its padding may be left out."""
    return base64.b64decode(secret.get_secret_value().strip().removeprefix("whsec_") + "==")


def _can_sign(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}=*)?", secret.get_secret_value().strip()):
        raise ValueError(
            "This is not whsec_ and 24 bytes or more in Base64. Run: echo whsec_$(openssl rand -base64 32)"
        )
    return secret


SigningSecret = Annotated[SecretStr, AfterValidator(_can_sign)]
AnyCase = Annotated[T, BeforeValidator(folded)]
Several = Annotated[list[T], NoDecode, BeforeValidator(_as_list)]
"""A list, which may also be text: JSON, or with commas."""
UserPath = Annotated[Path, AfterValidator(from_home)]
Origin = Annotated[str, AfterValidator(_as_origin)]
PathPrefix = Annotated[str, AfterValidator(_as_prefix)]
HeaderSecret = Annotated[SecretStr, AfterValidator(_fits_header)]
