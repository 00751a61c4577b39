"""The frames of the LangGraph streaming protocol that we write ourselves."""

from muster import sse

END = sse.encode("end", None)


def metadata(run_id: str, thread_id: str) -> bytes:
    return sse.encode("metadata", {"run_id": run_id, "thread_id": thread_id})
