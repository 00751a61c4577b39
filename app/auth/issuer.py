"""Callers who bring the token of an outside issuer: `auth.jwt`."""

from typing import Any

from jose import ExpiredSignatureError, JOSEError, jwt
from jose.exceptions import JWTClaimsError

from app.auth.caller import Caller, Source
from app.auth.issuer_keys import IssuerKeys
from app.errors import ExpiredToken, Unauthorized
from app.settings.schema import Jwt
from muster.security import Role

_MAX_SUBJECT = 255
"""Characters in the `sub` of an outside issuer's token."""
_CHECKS = {
    # python-jose passes a token that lacks a claim, unless that is required.
    "require_exp": True,
    "require_sub": True,
    # It is the hash of another token, which we are not sent.
    "verify_at_hash": False,
    "leeway": 30,
}


class Issuer:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._keys = IssuerKeys(str(settings.jwks_url), settings.algorithms, settings.keys_seconds)

    def is_named_in(self, bearer: str) -> bool:
        """Whether the bearer says that it is this issuer's. Nothing is checked yet."""
        try:
            return bool(jwt.get_unverified_claims(bearer).get("iss") == self._settings.issuer)
        except (JOSEError, RecursionError):
            return False

    async def identify(self, bearer: str) -> Caller:
        """Raises `Unauthorized`, or `Unavailable` where the issuer's keys cannot be had."""
        settings, header = self._settings, jwt.get_unverified_header(bearer)
        if (algorithm := header.get("alg")) not in settings.algorithms:
            raise Unauthorized(
                f"This token's algorithm is not among auth.jwt.algorithms: {', '.join(settings.algorithms)}."
            )
        keys = await self._keys.matching(algorithm, header.get("kid"))
        try:
            checks = _CHECKS | dict.fromkeys(("require_aud", "verify_aud"), settings.audience_claim == "aud")
            claims = jwt.decode(bearer, {"keys": keys}, [algorithm], checks, settings.audience, settings.issuer)
        except ExpiredSignatureError:
            raise ExpiredToken from None
        except JWTClaimsError as error:
            raise Unauthorized(f"This token is not for here and now: {str(error).rstrip('.')}.") from None
        except (JOSEError, TypeError, OverflowError):
            wanted = f"sub, {settings.audience_claim} and exp"
            raise Unauthorized(f"This token lacks its issuer's signature, or one of {wanted}.") from None
        audience = claims.get(settings.audience_claim)
        if settings.audience not in (audience if isinstance(audience, list) else [audience]):
            raise Unauthorized(f"This token is not for here: its {settings.audience_claim} is not auth.jwt.audience.")
        if not (0 < len(subject := claims["sub"]) <= _MAX_SUBJECT and subject.isprintable()):
            raise Unauthorized(f"This token's sub must be printable text of 1 to {_MAX_SUBJECT} characters.")
        return Caller(Source.JWT, subject, self._role(claims))

    def _role(self, claims: dict[str, Any]) -> Role:
        """The highest that the claim names."""
        settings = self._settings
        if not settings.role_claim:
            return settings.default_role or Role.USER
        value = _claim(claims, settings.role_claim)
        named = value.split() if isinstance(value, str) else value if isinstance(value, list) else []
        meanings = settings.roles or {role.value: role for role in Role}
        held = {role for word, role in meanings.items() if word in named or word == value}
        return next((role for role in reversed(Role) if role in held), settings.default_role or Role.READONLY)


def _claim(claims: Any, path: str) -> Any:
    """A name with dots is a claim of its own, as at Auth0, or else a path, as in Keycloak's `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    first, dot, rest = path.partition(".")
    return claims[path] if path in claims else _claim(claims.get(first), rest) if dot else None
