"""A TCP relay, as a process of its own, that holds back all that passes it for a fixed time in each direction."""

import argparse
import asyncio


class _Side(asyncio.Protocol):
    other: "_Side"
    transport: asyncio.Transport

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        asyncio.get_running_loop().call_later(self.seconds, self.other.transport.write, data)

    def connection_lost(self, _error: Exception | None) -> None:
        asyncio.get_running_loop().call_later(self.seconds, self.other.transport.close)


class _Client(_Side):
    def __init__(self, seconds: float, server_port: int) -> None:
        super().__init__(seconds)
        self.server_port = server_port

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        transport.pause_reading()
        self.connecting = asyncio.create_task(self.connect())

    async def connect(self) -> None:
        self.other = _Side(self.seconds)
        self.other.other = self
        await asyncio.get_running_loop().create_connection(lambda: self.other, "127.0.0.1", self.server_port)
        self.transport.resume_reading()


async def serve(port: int, server_port: int, seconds: float) -> None:
    listener = await asyncio.get_running_loop().create_server(lambda: _Client(seconds, server_port), "127.0.0.1", port)
    await listener.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--server-port", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    flags = parser.parse_args()
    asyncio.run(serve(flags.port, flags.server_port, flags.seconds))
