"""Shares metrics among a server's workers, through files that any worker can add up."""

import asyncio
import os
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, values
from prometheus_client.multiprocess import MultiProcessCollector

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class SharedMetrics:
    """One worker's access to the shared metrics.

    Create it before `app.monitoring.metrics` is imported, as a metric chooses its storage when it is created.
    """

    def __init__(self, folder: Path, worker: str) -> None:
        os.environ[_FOLDER_VARIABLE] = str(folder)
        # Files are named by worker number, not process id, so a replacement reuses them and they never pile up.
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
        # The files are all open by now. An agent's program that inherited the variable would write its metrics here.
        del os.environ[_FOLDER_VARIABLE]
        self.registry = CollectorRegistry()
        """The metrics of all workers together."""
        MultiProcessCollector(self.registry, str(folder))  # type: ignore[no-untyped-call]

    async def report_process(self) -> None:
        """Write this worker's share of the `process_*` metrics to the shared files."""
        for family in await asyncio.to_thread(self._process.collect):
            if family.name in self._gauges:
                self._gauges[family.name].set(family.samples[0].value)
        earlier, self._cpu_counted = self._cpu_counted, time.process_time()
        self._cpu.inc(self._cpu_counted - earlier)
