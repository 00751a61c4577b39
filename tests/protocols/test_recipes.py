"""The examples in the guides to protocols and clients, against the demo."""

import os
import sys

from tests.support.client import RUNS
from tests.support.docs import blocks, need, need_js_sdk
from tests.support.processes import ROOT, run

ANSWER = "[scripted demo] The team has reported: 3 results"


async def demo(spawn):
    gateway = await spawn("--demo", "--token", "secret")
    os.environ |= {"MUSTER_TOKEN": "secret", "MUSTER_URL": gateway.url}
    return gateway, lambda code: code.replace("http://127.0.0.1:8000", gateway.url)


async def test_those_in_python(spawn):
    _, aimed = await demo(spawn)
    for code in (blocks("docs/guides/protocols.md", "python")[0], blocks("docs/guides/http.md", "python")[0]):
        done = await run(sys.executable, "-c", aimed(code))
        assert done.stdout.startswith(ANSWER), done.stderr


async def test_those_in_javascript(spawn):
    need_js_sdk()
    _, aimed = await demo(spawn)
    for code in (*blocks("docs/guides/protocols.md", "js"), *blocks("docs/guides/openai.md", "js")):
        done = await run("node", "--input-type=module", "-e", aimed(code), cwd=ROOT / "tests/sdks")
        assert done.stdout.startswith(ANSWER), done.stderr


async def test_a_timed_run_is_made_once_a_day(spawn):
    need("bash", "curl")
    gateway, aimed = await demo(spawn)
    [script] = blocks("docs/guides/webhooks.md", "bash")
    assert (await run("bash", "-euc", aimed(script) * 2)).code == 0
    assert len((await gateway.client(token="secret").ok("GET", RUNS))["runs"]) == 1
