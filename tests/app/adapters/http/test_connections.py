import asyncio
import socket
from contextlib import ExitStack

import pytest

from app.adapters.http.application import create_app
from app.adapters.http.server import HttpServer, server_config
from app.settings import load_settings


def test_waiting_connections_are_accepted_many_to_a_pass_of_the_loop(configure):
    async def passes_for(count):
        serving = asyncio.create_task(server.serve())
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
        with ExitStack() as clients:
            for _ in range(count):
                clients.enter_context(socket.create_connection(server.servers[0].sockets[0].getsockname()))
            passes = 0
            while len(server.server_state.connections) < count:
                await asyncio.sleep(0)
                passes += 1
        server.should_exit = True
        await serving
        return passes

    configure()
    server = HttpServer(server_config(create_app(load_settings()), "127.0.0.1", 0))
    server.config.lifespan = "off"
    assert pytest.importorskip("uvloop").run(passes_for(100)) < 10
