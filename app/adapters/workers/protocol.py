"""What passes between the supervisor and a worker, on the socket pair that joins them.

1. The supervisor sends the pickled `WorkerConfig`.
2. The worker answers `READY`, or else says why it cannot start, and exits.
3. The supervisor sends a byte for each connection, with that connection's descriptor.
4. Meanwhile the worker's event loop sends `READY` again every `BEAT_SECONDS`, to show that it does not hang.

Each side learns from the end of the stream that the other is stopping or has died.
"""

import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from app.monitoring.multiprocess import SharedMetrics
    from app.settings import Settings

READY = b"\0"
BEAT_SECONDS = 1
LOG_LOCK = "log.lock"
"""The name of the log's lock file, in the folder that the workers share."""


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    settings: "Settings"
    host: str
    port: int
    is_first: bool
    """True for the worker that starts alone, before all others. It offers the first token."""


@dataclass(frozen=True, slots=True)
class Worker:
    """What a server needs in order to be a worker."""

    channel: socket.socket
    metrics: "SharedMetrics"
    is_first: bool
