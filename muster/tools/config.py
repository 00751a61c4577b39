"""Tool servers and the limits on tools, as a config file gives them."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PositiveFloat, PositiveInt, SecretStr, model_validator

from muster.security import Role


class ToolLimits(BaseModel, frozen=True):
    tool_seconds: PositiveFloat = 60
    tool_rounds: PositiveInt = 10
    tool_calls: PositiveInt = 32
    tool_result_chars: PositiveInt = 20_000


class ToolServerConfig(BaseModel):
    """One entry of `tool_servers`: an MCP server, on standard input and output or on streamable HTTP."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    name: str = Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$", max_length=32)
    description: str = ""
    command: str | None = None
    args: list[str] = []
    env: dict[str, SecretStr] = {}
    cwd: str | None = None
    url: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    timeout: PositiveFloat | None = None
    role: Role = Role.ADMIN
    """Of the callers who may give its tools to an agent that they create."""

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("A tool server has either a `command` or a `url`")
        for key in ("headers",) if self.command else ("args", "env", "cwd"):
            if getattr(self, key):
                raise ValueError(f"`{key}` does not go with `{'command' if self.command else 'url'}`. Leave it out")
        return self

    def without_secrets(self, text: str) -> str:
        """For an error's text. Short values, such as `1` or `debug`, are no secrets."""
        values = [each.get_secret_value() for each in (*self.env.values(), *self.headers.values())]
        for secret in (*values, *(value.rpartition(" ")[2] for value in values), str(self.url or "")):
            text = text.replace(secret, "***") if len(secret) >= 8 else text
        return text
