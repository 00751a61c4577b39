"""Events that wait to be posted to a webhook."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "outbox",
        sa.Column("seq", Seq, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("run_id", "entry_id", "webhook")),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_outbox"),
    )
    op.create_index("outbox_once", "outbox", ["run_id", "entry_id"], unique=True)
