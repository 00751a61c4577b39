# The limits that have no setting, by where their value is: `package:CONSTANT`, with `/key` for an entry of a dict, or a
# field or parameter of the OpenAPI document. Each constant with MAX or MOST in its name must be in one of the two lists.
limits:
  # Requests
  app.adapters.http:MAX_HEAD_BYTES: Bytes in a request's address and headers, under `muster serve`. More is refused.
  app.adapters.http:MAX_PIPELINED: Requests that may wait on one connection, under `muster serve`. More is refused.
  app.adapters.http:MAX_ANONYMOUS_BYTES: Bytes in a body that needs no token, such as a login's. More is a 413.
  app.adapters.http:MAX_VALUES: JSON values in a body, where an empty list or object counts twice. More is a 413.
  app.adapters.http:MAX_BODIES_ON_DISK: JSON bodies of one caller that arrive or wait on disk at once, in one process. The rest wait unread, and then get a 429.
  muster.validation:MAX_DEPTH: Levels to which JSON may nest. More is a 400.
  app.runs:MAX_HISTORY: Messages in a run's `history`, or in a chat request. More is a 400.
  Messages.messages: Messages in one write to a thread. More is a 400.
  LoginRequest.username: Characters in a name that a request gives. More is a 400.
  app.agents:MAX_NAME_LENGTH: Characters in the name of a created agent or a leader. More is a 400.
  POST /api/multi-agent/runs.idempotency-key: Characters in an `Idempotency-Key`. More is a 400.
  GET /api/multi-agent/runs.limit: Runs on one page. More is a 400.
  GET /api/multi-agent/runs.q: Characters in a search for runs or conversations. More is a 400.
  app.runs:MAX_METADATA: Entries in a run's `metadata`, each a name of up to 64 characters and a value of up to 512. More is a 400.
  app.runs:MAX_NAMED: Unknown fields in a run's request that each get a warning.
  ThreadSearch.limit: Threads on one page of a search. More is a 400.
  muster.coordinator:MAX_LIMIT: Traces or history records in one list.
  app.usage:MOST_DAYS: Days in a spending report. More is a 400.
  muster.coordinator:MAX_SESSION_ID: Characters in a session's id. More is a 400.
  muster.coordinator.registration:MAX_ENTRIES: Agents that one event registers. More is a 400.
  muster.coordinator.registration:MAX_NAME: Characters in a registered agent's name. More is a 400.
  muster.coordinator.registration:MAX_PLACEHOLDERS: Placeholders in a registered mock's template. More is a 400.
  muster.agents:MAX_CHAIN: Agents in one `fallback`, nested ones included, and levels of nesting. More is refused.
  app.adapters.http.markdown:MAX_CHARS: Characters of Markdown that the server renders for the console in one request. More is a 400.
  app.adapters.http.markdown_html:MAX_ADDRESS_CHARS: Characters in all the links of that Markdown.
  app.adapters.http.markdown_html:MAX_DEPTH: Levels to which that Markdown may nest.
  app.adapters.http.markdown_html:MAX_SECONDS: Seconds of CPU for rendering it.
  app.adapters.http.server:IDLE_SECONDS: Seconds for which `muster serve` keeps an idle connection.
  app.adapters.http.server:OPEN_FILES: Open files that `muster serve` asks the system for.
  app.settings.loading:MAX_WORKERS: Workers of one `muster serve`.
  app.adapters.workers:MAX_SILENT_SECONDS: Seconds for which a worker may hang before it is killed and replaced.
  app.adapters.workers:MAX_PAUSE_SECONDS: Seconds, at most, before a worker that keeps dying is replaced.
  app.adapters.workers:MAX_EXIT_SECONDS: Seconds after the grace period at which a worker that has not stopped is killed.
  # Logins
  LoginRequest.password: Characters in a password. More is a 400.
  app.auth:LOCKOUT_SECONDS: Seconds for which failed logins are held against a name and an address.
  app.auth:NAMES_PER_ADDRESS: Failed logins from one address under all names, as a multiple of `limits.failed_logins`. More is a 429.
  app.auth:MAX_SUBJECT: Characters in an outside token's `sub`. More is a 401.
  app.auth:CHECKS/leeway: Seconds by which an issuer's clock may differ.
  app.auth.issuer:FETCH_SECONDS: Seconds for fetching an issuer's keys.
  app.auth.issuer:MAX_BYTES: Bytes in an issuer's list of keys.
  app.auth.issuer:PAUSE_SECONDS: Seconds until those keys are fetched again, after a fetch that did not help.
  app.auth.issuer:OUTAGE_SECONDS: Seconds for which known keys serve while their issuer is down. Then it is a 503.
  app.upstream:TRUSTED_SECONDS: Seconds for which a token that DeerFlow has accepted is trusted.
  app.upstream:FAILURES_RELAYED: Failed logins in a row that are passed on to DeerFlow. More is a 429.
  # Models, agents and tools
  muster.models:CONNECT_SECONDS: Seconds for connecting to a provider.
  muster.models:MAX_WAIT_SECONDS: Seconds before one of a model's `retries`, even if `Retry-After` asks for more. A run with finished work to lose waits the full time.
  muster.models:MAX_ERROR_BYTES: Bytes that are read of a provider's error.
  muster.usage:MAX_TOKENS: Tokens that a provider may claim for one call. A higher count is not believed.
  muster.models:MAX_REPLY_BYTES: Bytes in the reply of an `http` or `cli` agent. A longer one fails.
  muster.agents:MAX_DEFAULT_RESERVE: Tokens of a context window that are reserved for the answer when `max_tokens` is not set.
  muster.models:DOWN_SECONDS: Seconds for which a model that has failed is tried only after its fallbacks.
  muster.models:MAX_DOWN_SECONDS: Seconds to which a provider's `Retry-After` can extend that time.
  muster.agents:MAX_SHORTENINGS: Times that a prompt is shortened for a server that finds it too long. The call then fails.
  muster.agents.tool_calls:MAX_CALLS: Tool calls that are recognised when a model writes them as plain text in its reply.
  muster.agents.tool_calls:MAX_CHARS: Characters of such calls. With more, the model is told to make them properly.
  muster.agents.skills:MAX_FILES: Files of one skill. The rest cannot be read.
  muster.agents:FILES_LISTED: File names that an agent is shown when it loads a skill.
  muster.agents:MAX_FILE_BYTES: Bytes in a skill's file. A larger one cannot be read.
  muster.tools:MAX_PAGES: Pages in a tool server's list of tools. With more, the server fails.
  muster.tools:MAX_NAME: Characters in a tool's name as a model sees it. A longer one is shortened.
  app.upstream:RECURSION_LIMIT: Steps of DeerFlow's graph in one turn.
  app.upstream:MAX_REPLIES_A_STREAM: Total size of a remote turn's frames, as a multiple of `limits.upstream_reply_bytes`. More is an error frame.
  app.upstream:MAX_LISTED: Threads or assistants of a remote upstream that one search goes through. More is a 502.
  app.demo.script:MAX_SPECIALISTS: Specialists to whom the demo's leader gives a task.
  # Plans and runs
  muster.loose_json:MAX_TOKENS: Tokens that are read of a plan which is not strict JSON.
  muster.supervisor:MAX_LOOSE_CHARS: Characters of a supervisor's reply that are searched for such a plan.
  muster.supervisor:MAX_OPENINGS: Places in that reply where a plan is looked for.
  muster.supervisor:MAX_NAMES: Dependencies or capabilities of one task. The rest are dropped.
  muster.teams:MAX_FALSE_STARTS: Places in a leader's message that look like a plan but are not. After that, only a plan marked as one is recognised.
  muster.teams:MAX_CHARS_REREAD: Characters that are parsed at all those places together, so a long message is allowed fewer places.
  app.teams:MAX_CHARS: Characters of one turn's text that a run streams. The event that ends the turn still has the whole answer.
  muster.strategies:MAX_PLANS: Plans in a run that gives no `max_rounds`.
  app.runs:MAX_RUNS_RECALLED: Earlier questions and answers that a run gets with `continues`, where its threads lack them.
  muster.run:MAX_BACKOFF_SECONDS: Seconds between a waiting run's tries of a model call, unless the provider asks for more.
  muster.run:MAX_WAIT_IN_MEMORY: Seconds that a run stays in its process while all its turns wait for a provider.
  muster.teams:MAX_CALLS_LISTED: Tool calls that a failure notice lists.
  muster.teams:MAX_CALL_CHARS: Characters of each call's arguments, and of its result, in that notice.
  app.teams:MAX_KEPT_FRAME_BYTES: Bytes of a remote upstream's frames from which a failed turn's `partial_text` is read.
  app.runs:MOST_INTERRUPTIONS: Times that a run may lose its process. It then fails.
  muster.teams:MAX_NOTES_TOKENS: Tokens in a model's summary of earlier jobs, or a tenth of the prompt's room if that is less.
  muster.teams.summaries:MAX_CALLS: Model calls for one summary. Of a longer conversation the middle is left out, with a warning.
  muster.teams:MAX_RECALLED_TOKENS: Tokens of earlier results that are put in the prompt of a model that cannot call tools.
  muster.teams:MAX_SEARCHED_CHARS: Characters of the latest jobs that `read_earlier` searches. An older job is found by its number.
  # People, files and schemas
  app.runs:MAX_ADDED_CHARS: Characters in an answer, in feedback on a pending entry, or in a message that steers a run. More is a 400.
  app.runs:MAX_MESSAGES: Messages that steer one run. More is a 409.
  app.runs:MAX_RUNS_SEARCHED: Waiting runs of a caller that are searched for the question that a chat message answers.
  muster.agents:MAX_OPTIONS: Options that `ask_user` shows. The rest are dropped.
  muster.tools:MAX_ROUNDS: Times that one MCP call may ask for input. It then fails.
  muster.tools:MAX_FIELDS: Fields in the form of an MCP elicitation. With more, it is declined.
  muster.files:MAX_FILES: Files in one conversation, artifacts included. More is a 400.
  app.files:MAX_UPLOADS: Uploads of one caller at once, in one process. More is a 429.
  app.adapters.http:MAX_FORM_BYTES: Bytes in an upload's form, beside its file.
  muster.files:MAX_NAME_BYTES: Bytes in a file's name. A longer one is shortened.
  muster.files:MAX_CONVERSIONS: Documents that one process turns into text at once. The rest wait.
  muster.files:MAX_LINE_CHARS: Characters in a line of a file's text. A longer one is broken.
  muster.files:MAX_WORDS: Words of a query that a search in files uses.
  muster.agents:MAX_SMALL_BYTES: Bytes of text in a file that goes into the prompt whole.
  muster.agents:MAX_PROMPT_BYTES: Bytes of all files' text in a prompt, or a quarter of the model's window if that is less.
  muster.agents:MAX_IMAGE_BYTES: Bytes in an image that a model is shown. A larger one gives a warning.
  muster.agents:MAX_IMAGES: Images in one model call, and at most one for each 4,000 tokens of its window. The latest are sent, and `read_file` shows any other.
  muster.agents:MAX_ALL_IMAGE_BYTES: Bytes in all those images.
  muster.agents.tool_calls:MAX_FILES: Files that are kept of one tool result.
  app.upstream:MAX_PRESENTED: Files that are fetched from DeerFlow after one turn.
  muster.json_schema:MAX_SCHEMA_BYTES: Bytes in an `output_schema`. More is a 400.
  muster.json_schema:MAX_VALIDATION_SECONDS: Seconds for checking one value against a schema. The run then fails.
  muster.strategies:MAX_CORRECTIONS: Corrections of an answer that breaks its schema. The run then fails.
  # Protocols and teammates
  app.runs:MAX_CLIENT_TOOLS: Tools that a client declares for a run. More is a 400.
  app.runs:RETRY_SECONDS: Seconds after a run fails during which an identical request to `/v1` retries it, and does not start afresh.
  app.adapters.http:MAX_REFERENCES: References to earlier answers in a request to `/v1/responses`. More is a 400.
  app.adapters.http:MAX_INLINE_BYTES: Bytes of files that an A2A task includes inline. Further files are given by URL.
  muster.agents:MAX_CONTEXT_CHARS: Characters of earlier conversation that a team or an outside agent gets with its task. The latest are kept.
  muster.agents.a2a:MAX_SENT_FILE_BYTES: Bytes of files that an outside agent is sent. A further file gives a warning.
  muster.agents.a2a:MAX_FILES: Files that are kept of an outside agent's task.
  muster.agents.a2a:MAX_QUESTIONS: Questions that an outside agent may ask in one task. Its turn then fails.
  muster.agents.a2a:MAX_RECONNECTS: Tries in a row to reach an outside agent about its task. Its turn then fails.
  app.runs:MAX_POST_SECONDS: Seconds that a webhook's receiver has to answer. It is then tried again later.
  app.runs:MAX_POSTS: Events that one process posts to one webhook at once. The rest wait.
  # What is stored and logged
  muster.models.chat:LONGEST_SECONDS: Seconds between two reads of a model's stream, while a process has very many streams.
  app.store:MOST_WAITING: Transactions that may wait in one process. More is a 503.
  app.store.threads:MAX_BYTES: Bytes of long threads that one process keeps in memory. The rest are read from the database.
  app.store:MAX_LOCK_SECONDS: Seconds that a statement waits for a lock. Then it is a 503.
  app.store:MAX_READY_SECONDS: Seconds that `/ready` waits for the database.
  app.store:TRIES: Tries of a transaction that conflicts with others on PostgreSQL. Then it is a 503.
  app.coordination:MAX_PARTIAL_BYTES: Bytes of partial work that a failed run's trace keeps.
  app.runs:CHARS_SHOWN: Characters of a tool's arguments, and of its result, in a run's events.
  app.monitoring:TEXT_SHOWN: Characters of a prompt or an answer in the log.
  app.monitoring:ERROR_SHOWN: Characters of a turn's error in the log.
  muster.tools:LOGGED_CHARS: Characters in the log of a line that a tool server writes to standard error.
  app.adapters.logs:MOST_WAITING: Log lines that wait to be written while the log's reader is stalled. Further ones are dropped, and counted.
  # Commands
  muster.client:RECONNECT_SECONDS: Seconds for which `ask`, `runs follow` and the Python client wait for a server to come back.
  muster.client:SILENCE_SECONDS: Seconds of silence after which they take it to be gone.
  muster.client:MAX_FRAME_BYTES: Bytes in one event that they read.
  app.adapters.cli.admin.doctor:MAX_SECONDS: Seconds that `doctor` waits for a provider's list of models.
  app.adapters.cli.admin.doctor:MAX_BYTES: Bytes that it reads of that list.

# Tuning that no user can run into, and a setting's default under another name.
internal:
  - app.store:MAX_WRITERS
  - app.store:MOST_PREPARED
  - app.store:MOST_VALUES_PREPARED
  - app.store:MOST_IDS
  - muster.models:MAX_WRAPPINGS
  - muster.supervisor:MAX_TASKS
