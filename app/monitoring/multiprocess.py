"""The metrics of a server's workers, in files that each of them can add up."""

import asyncio
import os
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, values
from prometheus_client.multiprocess import MultiProcessCollector

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class SharedMetrics:
    """Make this before `app.monitoring.metrics` is imported, as a metric chooses its storage when it is made."""

    def __init__(self, folder: Path, worker: str) -> None:
        os.environ[_FOLDER_VARIABLE] = str(folder)
        # By its number and not its process id, so a replacement counts on in the same files, and they never pile up.
        values.ValueClass = values.MultiProcessValue(lambda: worker)  # type: ignore[no-untyped-call]
        import app.monitoring.metrics  # noqa: F401

        self._process = ProcessCollector(registry=None)
        self._cpu = Counter("process_cpu_seconds", "User and system CPU time of all workers.", registry=None)
        self._cpu_counted = 0.0
        self._gauges = {
            family.name: Gauge(
                family.name,
                family.documentation,
                registry=None,
                multiprocess_mode="livemin" if family.name == "process_start_time_seconds" else "livesum",
            )
            for family in self._process.collect()
            if family.type == "gauge"
        }
        # Each kind of file is open by now. An agent's program must not inherit this, and write its own metrics here.
        del os.environ[_FOLDER_VARIABLE]
        self.registry = CollectorRegistry()
        """Of all workers together."""
        MultiProcessCollector(self.registry, str(folder))  # type: ignore[no-untyped-call]

    async def report_process(self) -> None:
        """Write down this worker's share of the `process_*` figures."""
        for family in await asyncio.to_thread(self._process.collect):
            if family.name in self._gauges:
                self._gauges[family.name].set(family.samples[0].value)
        earlier, self._cpu_counted = self._cpu_counted, time.process_time()
        self._cpu.inc(self._cpu_counted - earlier)
