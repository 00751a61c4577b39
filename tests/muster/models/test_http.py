import os
import sys

import pytest

from muster.models.http import proxy_for
from tests.support.processes import run
from tests.support.scripted_model import replies


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_direct"),
    [
        ("http://m.test/v1", "", False),
        ("http://m.test/v1", "other.test, .test", True),
        ("http://m.test/v1", "localhost,*", True),
        ("http://m.test:8/v1", "http://m.test", True),
        ("http://m.test:8/v1", "m.test:9", False),
        ("http://[::1]:8/v1", "::1", True),
    ],
)
def test_which_addresses_go_through_the_proxy(url, no_proxy, is_direct):
    os.environ |= {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy}
    assert proxy_for(url) == (None if is_direct else "http://proxy.test:3128")


def test_a_socks_proxy_is_refused():
    os.environ["ALL_PROXY"] = "socks5://proxy.test:1080"
    with pytest.raises(ValueError, match="Only an HTTP proxy"):
        proxy_for("https://m.test")


async def test_a_program_that_ends_its_loop_hears_nothing_of_the_client(model):
    model.script(replies("Hi"))
    agent = f"muster.Agent('a', provider='openai', base_url='{model.url}', api_key='k')"
    done = await run(sys.executable, "-c", f"import asyncio, muster; print(asyncio.run({agent}.ahandle('x')))")
    assert (done.stdout, done.stderr) == ("Hi\n", "")
