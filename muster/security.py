"""Roles."""

from enum import StrEnum


class Role(StrEnum):
    """What a caller may do. Each role includes those before it."""

    READONLY = "readonly"
    USER = "user"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return _RANK[self] >= _RANK[other]


_RANK = {role: rank for rank, role in enumerate(Role)}
