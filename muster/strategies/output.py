"""Typed answers: what an agent is told of the schema, and how its reply is held to it."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from muster.exceptions import StrategyError
from muster.json_schema import checked_schema, violations
from muster.plain_json import as_json, read_models_json
from muster.validation import problem_text

_FORMAT = "Write it as one JSON value that is valid against this JSON Schema, with no words around it:\n{schema}"
_FENCED = re.compile(r"^ *```(?:json)? *\r?\n(.*?)^ *``` *\r?$", re.S | re.M | re.I)
_PROBLEMS_SHOWN = 5


class InvalidOutput(Exception):
    """Its message says what is wrong, for the model and for the user."""


@dataclass(frozen=True, slots=True)
class OutputSchema:
    schema: dict[str, Any]
    model: type[BaseModel] | None = None

    @classmethod
    def of(cls, given: object) -> "OutputSchema":
        """From a JSON Schema or a pydantic model. Raises `StrategyError`."""
        if isinstance(given, type) and issubclass(given, BaseModel):
            return cls(given.model_json_schema(), given)
        try:
            if not isinstance(given, dict):
                raise ValueError("Give a JSON Schema as a dict, or a pydantic model")
            return cls(checked_schema(given))
        except ValueError as error:
            raise StrategyError(f"output_schema: {error}.") from None

    @property
    def format(self) -> str:
        """The sentence that asks for it."""
        return _FORMAT.format(schema=as_json(self.schema).decode())

    async def read(self, reply: str) -> tuple[Any, str]:
        """Return the value in a reply, and its JSON. Raises `InvalidOutput` or `Unverifiable`.

        JSON amid words counts only in the reply's one code block. Elsewhere it may be an example, or a citation.
        """
        blocks = _FENCED.findall(reply) if reply.count("```") == 2 else []
        try:
            value = read_models_json(blocks[0] if blocks else reply)
        except ValueError as error:
            raise InvalidOutput(f"It is not JSON alone: {error}.") from None
        if self.model:
            try:
                return self.model.model_validate_json(text := as_json(value)), text.decode()
            except ValidationError as error:
                raise InvalidOutput(" ".join(map(problem_text, error.errors()[:_PROBLEMS_SHOWN]))) from None
        if problems := await violations(value, self.schema):
            raise InvalidOutput(" ".join(problems))
        return value, as_json(value).decode()
