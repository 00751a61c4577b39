"""A notice refers to the answer that it ends in."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("messages", sa.Column("quotes", Seq))
    quoting = sa.text("quotes IS NOT NULL")
    op.create_index("messages_by_quote", "messages", ["quotes"], sqlite_where=quoting, postgresql_where=quoting)
