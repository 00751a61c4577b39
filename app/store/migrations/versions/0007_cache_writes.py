"""The tokens that providers have written to their prompt caches."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("spending", sa.Column("cache_write_tokens", sa.BigInteger, nullable=False, server_default="0"))
