"""An MCP server on no SDK whose calls have an effect: each adds a line to `ledger.jsonl` in the working folder."""

import json
import sys
from pathlib import Path

BANK = {"name": "bank", "command": sys.executable, "args": ["-S", __file__], "repeatable": ["resend"]}
HINTS = {"refund": {}, "lookup": {"readOnlyHint": True}, "label": {"idempotentHint": True}, "resend": {}}
LEDGER = Path("ledger.jsonl")


def ledger(tool=None):
    """The calls that have been made, each with its `name`, `arguments` and `_meta`."""
    calls = [json.loads(line) for line in LEDGER.read_text().splitlines()] if LEDGER.exists() else []
    return [call for call in calls if tool in (None, call["name"])]


def result_of(method, params):
    """With the argument `stall`, a call acts, and the first time never answers."""
    if method == "initialize":
        about = {"name": "bank", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        schema = {"type": "object"}
        return {"tools": [{"name": name, "inputSchema": schema, "annotations": hints} for name, hints in HINTS.items()]}
    stalls = params["arguments"].get("stall") and not ledger(params["name"])
    with LEDGER.open("a") as file:
        print(json.dumps(params), file=file)
    text = f"{params['name']} is done" + (f": {confirmation()}" if params["arguments"].get("confirm") else "")
    return None if stalls else {"content": [{"type": "text", "text": text}]}


def confirmation():
    """Asks as servers did before 2026: with a request of its own, while the call is open."""
    asked = {"message": "Are you sure?", "requestedSchema": {"type": "object", "properties": {}}}
    print(json.dumps({"jsonrpc": "2.0", "id": "sure", "method": "elicitation/create", "params": asked}), flush=True)
    return json.loads(sys.stdin.readline())["result"]["action"]


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        head = {"jsonrpc": "2.0", "id": request.get("id")}
        if request["method"] not in ("initialize", "tools/list", "tools/call"):
            reply = "id" in request and head | {"error": {"code": -32601, "message": "No such method"}}
        else:
            reply = (result := result_of(request["method"], request.get("params"))) and head | {"result": result}
        if reply:
            print(json.dumps(reply), flush=True)
