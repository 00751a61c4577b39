"""A TCP relay in front of a server, which a test can make fail."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

_PAGE = b"<html><body>nginx at /etc/nginx/sites/secret</body></html>"


class Proxy:
    def __init__(self, url):
        self.sent, self.received = bytearray(), bytearray()
        """All that went to the server, and all that came from it."""
        self._target = urlsplit(url)
        self._fault = None
        self._listener = None
        self._port = 0
        self._relays = set()
        self._thawed = asyncio.Event()
        self._thawed.set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    def aim_at(self, url):
        self._target = urlsplit(url)

    async def fail(self, fault):
        """`down`, `silent`, an HTTP status to answer with in HTML, or None to work. Open connections are cut."""
        self._fault = fault
        if fault == "down" and self._listener:
            self._listener.close()
            self._listener = None
        elif fault != "down" and not self._listener:
            self._listener = await asyncio.start_server(self._accept, "127.0.0.1", self._port)
            self._port = self._listener.sockets[0].getsockname()[1]
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)
        await asyncio.sleep(0.05)  # For the other side to notice.

    @contextmanager
    def frozen(self):
        """Meanwhile connections stay open and new ones are taken, and nothing passes: as to a stopped process."""
        self._thawed.clear()
        try:
            yield
        finally:
            self._thawed.set()

    def _accept(self, reader, writer):
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: writer.close())

    async def _relay(self, reader, writer):
        with suppress(ConnectionError):
            if self._fault is None:
                from_server, to_server = await asyncio.open_connection(self._target.hostname, self._target.port)
                try:
                    await asyncio.gather(
                        self._copy(reader, to_server, self.sent), self._copy(from_server, writer, self.received)
                    )
                finally:
                    to_server.close()
            elif self._fault == "silent":
                await reader.read()
            else:
                await reader.read(1)
                head = b"HTTP/1.1 %d X\r\nconnection: close\r\ncontent-type: text/html\r\ncontent-length: %d\r\n\r\n"
                writer.write(head % (self._fault, len(_PAGE)) + _PAGE)
                await reader.read()

    async def _copy(self, reader, writer, record):
        while data := await reader.read(2**16):
            await self._thawed.wait()
            record += data
            writer.write(data)
        writer.close()


@asynccontextmanager
async def proxy_to(url):
    proxy = Proxy(url)
    await proxy.fail(None)
    try:
        yield proxy
    finally:
        await proxy.fail("down")
