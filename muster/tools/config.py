"""Tool servers and the limits on tools, as a config file gives them."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from muster.models.config import Headers
from muster.security import Role, without_secrets
from muster.validation import folded, split_commas


class ToolLimits(BaseModel, frozen=True):
    tool_seconds: PositiveFloat = 60
    """Seconds for a tool call, and for a tool server to start and list its tools."""
    tool_rounds: PositiveInt = 10
    """Model replies in one turn that call tools or skills. The model is then told to answer, or its turn fails."""
    tool_calls: PositiveInt = 32
    """Tool calls in one reply. The rest are refused."""
    tool_result_chars: PositiveInt = 20_000
    """Characters of a tool's result. The rest is cut."""


def _all_or_some(written: Any) -> Any:
    """Read a boolean or a list of names. An environment variable supplies `true` as text."""
    return folded(written) == "true" if folded(written) in ("true", "false") else split_commas(written)


class ToolServerConfig(BaseModel):
    """One entry of `tool_servers`: an MCP server, on standard input and output or on HTTP."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    name: str = Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$", max_length=32)
    """Up to 32 letters and digits, with single hyphens or underscores between them."""
    description: str = ""
    """Shown in the console."""
    command: str | None = None
    """A program that speaks MCP on standard input and output. It runs without a shell."""
    args: list[str] = []
    """The program's arguments."""
    env: dict[str, SecretStr] = {}
    """The program's environment variables. It inherits only a few, such as `PATH` and `HOME`, and no model keys."""
    cwd: str | None = None
    """Its working folder."""
    url: HttpUrl | None = None
    """In place of a program, a server on streamable HTTP or SSE."""
    headers: Headers = {}
    """Sent with each request to that server."""
    timeout: PositiveFloat | None = None
    """Seconds for each call. Default: the value of `limits.tool_seconds`."""
    role: Role = Role.ADMIN
    """The lowest role that may give this server's tools to an agent that it creates."""
    repeatable: Annotated[list[str], BeforeValidator(split_commas)] = []
    """The tools whose calls are made again after an interruption, besides those that say they are safe to repeat."""
    approve: Annotated[bool | list[str], BeforeValidator(_all_or_some)] = []
    """The tools whose calls a person must approve, or `true` for all."""
    approver_role: Annotated[Role | None, BeforeValidator(folded)] = None
    """If set, callers of this role or above approve those calls, and not the run's owner."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspelt_approval_keys(cls, entry: Any) -> Any:
        """Refuse a misspelt approval key. Ignoring it like other unknown keys would let a tool run unapproved."""
        for key in {*map(str, entry)} - cls.model_fields.keys() if isinstance(entry, dict) else ():
            plain = re.sub(r"[\W_]", "", key.lower())
            is_near = "approv" in plain or get_close_matches(plain, ["approve", "approverrole"], cutoff=0.75)
            if is_near and plain != "autoapprove":  # Some MCP hosts have that, with the opposite meaning.
                meant = "approver_role" if "role" in plain or "approver" in plain else "approve"
                raise ValueError(f"{key[:40]!r} is no key, and ignoring it would not be safe. Write `{meant}`")
        return entry

    def needs_approval(self, tool: str) -> bool:
        return self.approve if isinstance(self.approve, bool) else tool in self.approve

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("A tool server has either a `command` or a `url`")
        for key in ("headers",) if self.command else ("args", "env", "cwd"):
            if getattr(self, key):
                raise ValueError(f"`{key}` does not go with `{'command' if self.command else 'url'}`. Leave it out")
        if self.approver_role and not self.approve:
            raise ValueError("`approver_role` needs `approve`, which names the tools to be approved")
        return self

    def without_secrets(self, error: str) -> str:
        values = [each.get_secret_value().strip() for each in (*self.env.values(), *self.headers.values())]
        if self.url:
            values += [str(self.url), self.url.password or "", *(value for _, value in self.url.query_params())]
        return without_secrets(error, *values, *(value.rpartition(" ")[2] for value in values))
