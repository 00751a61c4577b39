"""What the request and response bodies of several features share."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StringConstraints, model_validator

from muster.files.store import MAX_FILES


class Body(BaseModel):
    """A request's body. Unknown fields are ignored, and `null` stands for a field that was left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("This must be a JSON object")
        return {key: value for key, value in data.items() if value is not None}


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This must not be blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)]
"""Empty, as a form's unset choice is, means the default."""
FileIds = Annotated[
    list[Name], Field(max_length=MAX_FILES, description="From `POST /api/files`. They then belong to the conversation.")
]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
