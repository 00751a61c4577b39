"""What the request and response bodies of several features share."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, StringConstraints, model_validator


class Body(BaseModel):
    """A request's body. Unknown fields are ignored, and `null` stands for a field that was left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("This must be a JSON object")
        return {key: value for key, value in data.items() if value is not None}


def folded(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This must not be blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)]
"""Empty, as a form's unset choice is, means the default."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
