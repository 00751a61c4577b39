"""An index of threads by their metadata."""

import sqlalchemy as sa
from alembic import op

from app.store.threads import label_rows

revision = "0011"
down_revision = "0010"

_AT_ONCE = 1000


def upgrade() -> None:
    labels = op.create_table(
        "thread_labels",
        sa.Column("label", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("thread_id", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("label", "created_at", "thread_id", name="pk_thread_labels"),
        sqlite_with_rowid=False,
    )
    threads = sa.table("threads", *map(sa.column, ("id", "owner", "created_at")), sa.column("metadata", sa.JSON))
    db, page = op.get_bind(), sa.select(threads).order_by(threads.c.id).limit(_AT_ONCE)
    found = db.execute(page).all()
    while found:
        if rows := [row for thread in found for row in label_rows(*thread)]:
            db.execute(sa.insert(labels), rows)
        found = db.execute(page.where(threads.c.id > found[-1].id)).all()
