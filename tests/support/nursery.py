"""A process that has imported Muster, and forks Python programs on request: importing is most of their time.

`nursery.py serve FD` answers on that listening socket until its standard input closes.
`nursery.py run SOCKET ARGUMENTS` stands in for `python ARGUMENTS`, where it is not a test that starts the program.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress

STREAMS = ("stdin", "stdout", "stderr")
_LOADED_ON_FIRST_USE = ("app.runs.workflows", "muster.tools.connection", "mcp.server.mcpserver", "jsonschema", "uvloop")


def order(address, arguments, descriptors, environment, folder):
    """A link that gives the program's process id, and later its exit code. Closing it kills the program."""
    link = socket.socket(socket.AF_UNIX)
    link.connect(address)
    socket.send_fds(link, [b"."], descriptors)
    link.sendall(json.dumps([arguments, dict(environment), os.path.realpath(folder)]).encode() + b"\n")
    return link


def _run(address, *arguments):
    with order(address, arguments, [0, 1, 2], os.environ, ".").makefile() as link:
        os.closerange(0, 3)
        link.readline()
        os._exit(int(link.readline()) % 256)


def _serve(descriptor):
    exit_codes = []
    atexit.register(_exit_early, exit_codes)  # Before any other handler, so it runs after them all.
    _warm_up()
    listener = socket.socket(fileno=int(descriptor))
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        link, _ = listener.accept()
        if not os.fork():
            listener.close()
            try:
                _play(*_fork_and_watch(link))
                sys.exit()
            except SystemExit as ending:
                exit_codes.append(ending.code or 0)
                raise
        link.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _exit_early(exit_codes):
    """All that Python has left to do is to free its objects, which is slow in pages that a fork shares."""
    if exit_codes and isinstance(exit_codes[0], int):
        gc.collect()  # What the program has left unclosed still says so.
        with suppress(OSError, ValueError):  # Python then reports the stream that it cannot flush.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_codes[0])


def _warm_up():
    gc.disable()
    sys.path.append(__file__.removesuffix("/tests/support/nursery.py"))
    importlib.import_module("tests.support.clock")
    sys.path.pop()
    adapters = importlib.import_module("app.adapters")
    names = [module.name for module in pkgutil.walk_packages(adapters.__path__, "app.adapters.")]
    for name in (*names, *_LOADED_ON_FIRST_USE):
        if not name.endswith(("__main__", ".graph")):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _fork_and_watch(link):
    """Returns only in the child, with its streams and its order."""
    descriptors = socket.recv_fds(link, 1, len(STREAMS))[1]
    with link.makefile() as reader:
        wanted = json.loads(reader.readline())
    if not (child := os.fork()):
        link.close()
        return descriptors, *wanted
    for descriptor in descriptors:
        os.close(descriptor)

    def kill_when_abandoned():
        with suppress(OSError):
            link.recv(1)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned).start()
    with suppress(OSError):
        link.sendall(b"%d\n" % child)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        link.sendall(b"%d\n" % code)
    os._exit(0)


def _play(descriptors, arguments, environment, folder):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["tests.support.clock"].follow_environment()
    for number, (name, descriptor) in enumerate(zip(STREAMS, descriptors, strict=True)):
        os.dup2(descriptor, number)
        os.close(descriptor)
        options = {"buffering": 1, "errors": "backslashreplace"} if name == "stderr" else {}
        stream = os.fdopen(number, "w" if number else "r", encoding="utf-8", closefd=False, **options)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    # Tests that run in the background have these ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    {"run": _run, "serve": _serve}[sys.argv[1]](*sys.argv[2:])
