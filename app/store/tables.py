"""The schema as it is now. A change here needs a migration. Times are seconds since the epoch."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

schema = MetaData(naming_convention={"fk": "fk_%(table_name)s_%(column_0_name)s", "pk": "pk_%(table_name)s"})

# SQLite numbers rows by itself only in a column that is spelt INTEGER.
Seq = BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, *details: Any) -> Column[Any]:
    return Column(name, *details, nullable=False)


def _only_where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


messages = Table(
    "messages",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("body", JSON),
    Column("quotes", Seq),
    Index("messages_by_quote", "quotes", **_only_where("quotes IS NOT NULL")),
)
"""Each message once, however many threads hold it. Its content goes on with that of the message that it `quotes`."""

inbox = Table(
    "inbox",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("owner", Text),
    _required("thread_id", Text),
    _required("message_id", Text),
    _required("message_seq", Seq, ForeignKey(messages.c.seq)),
    Index("inbox_by_thread", "thread_id"),
    Index("inbox_by_message", "message_seq"),
)
"""Messages that are safely stored, and not yet in their thread."""

turns = Table(
    "turns",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("id", Text),
    _required("owner", Text),
    _required("thread_id", Text),
    _required("agent", Text),
    _required("part", Text),
    _required("state", Text),
    _required("process", Text),
    _required("attempt", Integer),
    _required("cancel_requested", Boolean),
    Column("upstream_run_id", Text),
    Column("report", JSON(none_as_null=True)),
    Column("outcome", JSON(none_as_null=True)),
    Column("usage", JSON(none_as_null=True)),
    _required("created_at", Double),
    _required("seen_at", Double),
    Column("ended_at", Double),
    Column("first_run_id", Text),
    Column("run_id", Text),
    Column("progress", JSON(none_as_null=True)),
    Index("turns_by_id", "id", unique=True),
    Index("turns_by_thread", "thread_id", "seq"),
    Index("turns_in_flight", "thread_id", "seq", **_only_where("ended_at IS NULL")),
    Index("turns_one_running", "thread_id", unique=True, **_only_where("state = 'running'")),
)
"""`seq` is a turn's place in the queue. `report` says whom to tell if it fails, and `outcome` is its last frame.

A corrected turn has two runs upstream. Its client knows the first, and `upstream_run_id` is the latest.

`run_id` is the run of ours that the turn is part of. `progress` holds the `text` that a failed turn had written.
"""

deliveries = Table(
    "deliveries",
    schema,
    Column("thread_id", Text, primary_key=True),
    _required("holder", Text),
    _required("until", Double),
)
"""Leases on the remote threads that notices are being written to, so that each has one writer at a time."""

briefings = Table(
    "briefings",
    schema,
    Column("thread_id", Text, primary_key=True),
    _required("roster", Text),
)
"""The team of which each leader's thread was last told."""

threads = Table(
    "threads",
    schema,
    Column("id", Text, primary_key=True),
    _required("owner", Text),
    _required("metadata", JSON),
    _required("created_at", Double),
    _required("updated_at", Double),
    Column("conversation_id", Text),
    Index("threads_by_owner", "owner", "created_at"),
    Index("threads_by_conversation", "conversation_id", **_only_where("conversation_id IS NOT NULL")),
)
"""Whose each thread is, on any upstream. Only the embedded one keeps their messages here too."""

thread_labels = Table(
    "thread_labels",
    schema,
    Column("label", BigInteger, primary_key=True, autoincrement=False),
    Column("created_at", Double, primary_key=True),
    Column("thread_id", Text, primary_key=True),
    sqlite_with_rowid=False,
)
"""A row for each key of each thread's metadata, by which a search finds it."""

thread_messages = Table(
    "thread_messages",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("thread_id", Text, ForeignKey(threads.c.id)),
    _required("message_id", Text),
    _required("message_seq", Seq, ForeignKey(messages.c.seq)),
    Index("thread_messages_once", "thread_id", "message_id", unique=True),
    Index("thread_messages_by_message", "message_seq"),
)

summaries = Table(
    "summaries",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("owner", Text),
    _required("thread_id", Text),
    _required("opening", Text),
    _required("window_tokens", BigInteger),
    _required("summary", JSON),
    Index("summaries_by_thread", "thread_id"),
    Index("summaries_by_opening", "owner", "opening"),
)
"""The latest summary that each thread's agent has written for a window. `opening` is a digest of the first job."""

agents = Table(
    "agents",
    schema,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("shared", Boolean),
    _required("profile", JSON),
    Index("agents_shared_once", "name", unique=True, **_only_where("shared")),
)

tokens = Table(
    "tokens",
    schema,
    Column("id", Text, primary_key=True),
    _required("name", Text),
    _required("role", Text),
    _required("created_at", Double),
)
"""Tokens made by command, while they are valid. The token itself is not kept."""

secrets = Table(
    "secrets",
    schema,
    Column("name", Text, primary_key=True),
    _required("value", Text),
)

sessions = Table(
    "sessions",
    schema,
    Column("scope", Text, primary_key=True),
    _required("owner", Text),
    _required("id", Text),
    _required("created_at", Double),
    _required("last_active", Double),
    Index("sessions_once", "owner", "id", unique=True),
)
"""The coordinator's sessions. `scope` marks a session's rows in the tables below, and is never used again."""

memories = Table(
    "memories",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("scope", Text),
    _required("chars", Integer),
    _required("message", JSON),
    Index("memories_by_scope", "scope", "seq", "chars"),
)
"""What was said in a session's runs. Outside any session, the scope is the caller's id."""

registrations = Table(
    "registrations",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("scope", Text),
    _required("name", Text),
    _required("entry", Text),
    _required("sealed", Boolean),
    Index("registrations_once", "scope", "name", unique=True),
)
"""Registered agents, as JSON that is encrypted where it may hold a secret. The shared team's scope is empty."""

tallies = Table(
    "tallies",
    schema,
    Column("scope", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    *(
        _required(name, BigInteger)
        for name in ("ok", "errors", "timeouts", "prompt_tokens", "completion_tokens", "total_tokens", "cache_hits")
    ),
    _required("total_ms", Double),
)
"""The lifetime counters of a team's agents, scoped as `registrations` are."""

traces = Table(
    "traces",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("id", Text),
    _required("owner", Text),
    _required("scope", Text),
    _required("seen_at", Double),
    _required("summary", JSON),
    _required("details", Text),
    Column("process", Text),
    Index("traces_by_id", "id", unique=True),
    Index("traces_by_owner", "owner", "scope"),
)
"""`seen_at` is when a run began or ended. `process` is the one that does a run of `POST /run`."""

runs = Table(
    "runs",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("id", Text),
    _required("owner", Text),
    _required("status", Text),
    _required("durable", Boolean),
    _required("leg", Integer),
    _required("attempt", Integer),
    _required("last_event", Integer),
    _required("summary", JSON),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    Column("upstream_token", Text),
    Column("ended_at", Double),
    Column("conversation_id", Text),
    Column("retried_as", Text),
    Column("process", Text),
    Column("behind", Text),
    Column("due_at", Double),
    Column("place", Integer, nullable=False, server_default="0"),
    Column("version", Integer, nullable=False, server_default="0"),
    Column("queued_seconds", Double, nullable=False, server_default="0"),
    Column("inputs", Integer, nullable=False, server_default="0"),
    Index("runs_by_conversation", "conversation_id", "seq"),
    Index("runs_behind", "behind", **_only_where("behind IS NOT NULL")),
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_owner", "owner", "seq"),
    Index("runs_by_status", "status", "ended_at"),
    Index("runs_by_key", "owner", "idempotency_key", unique=True),
)
"""A row is rewritten with each write of its journal, which `version` counts, so all that is long stands elsewhere.

`leg`, which is `RunSegment.number` in Python, counts the times that the run was started or queued.
It may start at `due_at`, which is null once it has.
`process` is the one that last queued or ran it. A run waits `behind` another of its conversation, and
`place` is its order of arrival there. `upstream_token` is encrypted, and kept only while the run is running.
`inputs` counts the rows that `run_inputs` has ever had for it.
"""

run_events = Table(
    "run_events",
    schema,
    Column("run_id", Text, primary_key=True),
    Column("id", Integer, primary_key=True, autoincrement=False),
    _required("type", Text),
    _required("data", Text),
)

run_steps = Table(
    "run_steps",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("run_id", Text),
    _required("scope", Text),
    _required("name", Text),
    _required("kind", Text),
    _required("data", Text),
    Index("run_steps_once", "run_id", "scope", "name", unique=True),
)
"""The model calls and tool calls that a replay or a retry needs. A turn outside any run stands in for its run here."""

run_inputs = Table(
    "run_inputs",
    schema,
    Column("run_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("data", Text),
)
"""Decisions and messages that a running run has accepted, as events. Its attempt moves them into its log."""

outbox = Table(
    "outbox",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("run_id", Text),
    _required("entry_id", Text),
    _required("webhook", Text),
    _required("tries", Integer),
    _required("due_at", Double),
    Index("outbox_once", "run_id", "entry_id", unique=True),
)
pending = Table(
    "pending",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("run_id", Text),
    _required("id", Text),
    _required("owner", Text),
    Column("approver_role", Text),
    Index("pending_once", "run_id", "id", unique=True),
    Index("pending_by_decider", "approver_role", "owner"),
)
"""An index of what waits for a person. Each run's log has the entries themselves."""

files = Table(
    "files",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("id", Text),
    _required("owner", Text),
    _required("is_whole", Boolean),
    _required("counted_bytes", BigInteger),
    _required("used_at", Double),
    _required("details", JSON),
    Index("files_by_id", "id", unique=True),
    Index("files_by_owner", "owner", "seq", "counted_bytes"),
    Index("files_by_age", "is_whole", "used_at"),
)
"""A file is written and removed in many short transactions, and is hidden unless it `is_whole`.

`used_at` is when it was stored, or last given to a conversation.
"""

file_parts = Table(
    "file_parts",
    schema,
    Column("file_id", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("data", LargeBinary),
)
"""`kind` is `content` or `text`."""

conversation_files = Table(
    "conversation_files",
    schema,
    Column("seq", Seq, primary_key=True),
    _required("conversation_id", Text),
    _required("file_id", Text),
    Index("conversation_files_once", "conversation_id", "file_id", unique=True),
    Index("conversation_files_by_file", "file_id"),
)

questions = Table(
    "questions",
    schema,
    Column("run_id", Text, primary_key=True),
    _required("words", Text),
)
"""Each run's question, in the form in which it is searched."""

processes = Table(
    "processes",
    schema,
    Column("id", Text, primary_key=True),
    _required("seen_at", Double),
)
"""The last heartbeat of each process that uses the database."""

spending = Table(
    "spending",
    schema,
    Column("owner", Text, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    *(
        _required(name, BigInteger)
        for name in ("calls", "prompt_tokens", "completion_tokens", "cached_tokens", "total_tokens")
    ),
    _required("cost", Double),
    Column("cache_write_tokens", BigInteger, nullable=False, server_default="0"),
)
