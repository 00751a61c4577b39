"""What a run's model calls have cost, as far as the server has stored that in their messages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import AliasPath, BaseModel, Field, ValidationError

from muster.models.config import ModelConfig
from muster.teams.messages import ThreadMessage
from muster.usage import Usage

_Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Counted(BaseModel):
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cached: _Count | None = Field(None, validation_alias=AliasPath("input_token_details", "cache_read"))
    written: _Count | None = Field(None, validation_alias=AliasPath("input_token_details", "cache_creation"))


class _About(BaseModel):
    usage_estimated: bool = False
    model_name: str = Field("", max_length=256, pattern=r"^[^\x00]*$")
    """It becomes a key in the database."""


def charges_in(
    written: Sequence[ThreadMessage], model: str | None, models: Mapping[str, ModelConfig]
) -> Iterator[Usage]:
    """One for each model call. Figures that no call can have are left out, so that they do not cost the answer."""
    for message in (each for each in written if each["type"] == "ai"):
        counted, about = _Counted(), _About()
        with suppress(ValidationError):
            counted = _Counted.model_validate(message.get("usage_metadata"))
        with suppress(ValidationError):
            about = _About.model_validate(message.get("response_metadata"))
        cached = min(counted.cached or 0, counted.input_tokens)
        usage = Usage(
            counted.input_tokens,
            counted.output_tokens,
            cached,
            cache_write_tokens=min(counted.written or 0, counted.input_tokens - cached),
            estimated=about.usage_estimated,
            model=model or about.model_name,
        )
        yield config.priced(usage) if (config := models.get(usage.model)) else usage
