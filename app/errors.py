"""The service's errors. Each has an HTTP status, a stable phrase, and a message with the cause and the remedy."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from muster.exceptions import AgentNotFound, BudgetExceeded, ConfigError, DSMAError, EventError, NoAgents, StrategyError
from muster.security import Role

logger = logging.getLogger(__name__)


class GatewayError(DSMAError):
    status = 500
    phrase = "internal error"

    def __init__(self, detail: str, *, phrase: str | None = None) -> None:
        super().__init__(detail)
        self.phrase = phrase or self.phrase

    def body(self) -> dict[str, Any]:
        return {"error": self.phrase, "detail": str(self)}

    def frame_data(self) -> dict[str, str]:
        """The same, as it is told once a stream has begun."""
        return {"error": self.phrase, "message": str(self)}


class BadRequest(GatewayError):
    status, phrase = 400, "bad request"


class MessageTooLong(BadRequest):
    phrase = "message too long"


class Unauthorized(GatewayError):
    status, phrase = 401, "unauthorized"


class InvalidToken(Unauthorized):
    def __init__(self) -> None:
        super().__init__("This token is not valid here. Log in, or make one with `muster token`.")


class ExpiredToken(Unauthorized):
    def __init__(self) -> None:
        super().__init__("This token has expired. Log in again.")


class WrongPassword(Unauthorized):
    def __init__(self) -> None:
        super().__init__("The username or the password is wrong.")


class Forbidden(GatewayError):
    status, phrase = 403, "forbidden"


class RoleTooLow(Forbidden):
    def __init__(self, role: Role, required: Role) -> None:
        super().__init__(f"This needs the role {required}, and yours is {role}. Ask for a token that has it.")
        self.required = required

    def body(self) -> dict[str, Any]:
        return super().body() | {"required_role": self.required}


class NotFound(GatewayError):
    status, phrase = 404, "not found"


class Conflict(GatewayError):
    status, phrase = 409, "conflict"


class TooLarge(GatewayError):
    status, phrase = 413, "request body too large"


class OverBudget(GatewayError):
    status, phrase = 422, "budget exceeded"

    def __init__(self, spent: BudgetExceeded) -> None:
        super().__init__(str(spent))
        self._work = {"partial": spent.partial, "meta": spent.meta}

    def body(self) -> dict[str, Any]:
        return super().body() | self._work


class TooMany(GatewayError):
    status, phrase = 429, "too many requests"

    def __init__(self, detail: str, *, retry_after: int, phrase: str | None = None) -> None:
        super().__init__(detail, phrase=phrase)
        self.retry_after = retry_after


class LockedOut(TooMany):
    phrase = "too many failed logins"

    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many logins have failed. Wait {math.ceil(seconds / 60)} min.", retry_after=seconds)


class UpstreamError(GatewayError):
    """The upstream, or the model behind it, refused a turn or failed in it."""

    status, phrase = 502, "upstream error"


class Unavailable(GatewayError):
    status, phrase = 503, "unavailable"


class ShuttingDown(Unavailable):
    phrase = "shutting down"

    def __init__(self) -> None:
        super().__init__("The server is shutting down. Try again shortly.")


def public_error(error: Exception) -> GatewayError:
    """`error` as a caller may see it. One that we did not expect goes to the log, and says nothing of itself."""
    if isinstance(error, GatewayError):
        return error
    logger.error("Unexpected failure", exc_info=error)
    return GatewayError("The server failed unexpectedly. Its log has the cause.")


@contextmanager
def as_gateway_errors() -> Iterator[None]:
    """Translate the library's refusals into the service's."""
    try:
        yield
    except EventError as error:
        raise BadRequest(str(error), phrase=error.phrase) from None
    except (StrategyError, AgentNotFound, ConfigError, NoAgents) as error:
        raise BadRequest(str(error)) from None
    except BudgetExceeded as error:
        raise OverBudget(error) from None
