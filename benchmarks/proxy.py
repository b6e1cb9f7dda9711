"""A loopback proxy, in a process of its own, that holds each HTTP request for a while. Requests must have no body."""

import multiprocessing
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Entrance:
    url: str
    requests: Any  # `.value` counts those that have been passed on


@contextmanager
def proxy(server_port: int, delays: Sequence[float]) -> Iterator[list[Entrance]]:
    """One entrance to the server for each delay in seconds."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0), backlog=256)) for _ in delays]
        counters = [context.Value("q", 0) for _ in delays]
        ports = list(zip(listeners, delays, counters, strict=True))
        process = context.Process(target=_serve, args=(server_port, ports), daemon=True)
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        yield [Entrance(f"http://{HOST}:{listener.getsockname()[1]}", counter) for listener, _, counter in ports]


def _serve(server_port: int, ports: list[tuple[socket.socket, float, Any]]) -> None:
    for port in ports:
        threading.Thread(target=_accept, args=(server_port, *port), daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()


def _accept(server_port: int, listener: socket.socket, delay: float, counter: Any) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection((HOST, server_port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_pass_requests, args=(client, server, delay, counter), daemon=True).start()
        threading.Thread(target=_pass_answers, args=(server, client), daemon=True).start()


def _pass_requests(client: socket.socket, server: socket.socket, delay: float, counter: Any) -> None:
    with suppress(OSError), client.makefile("rb") as lines:
        head = b""
        for line in lines:
            head += line
            if line == b"\r\n":
                time.sleep(delay)
                with counter.get_lock():
                    counter.value += 1
                server.sendall(head)
                head = b""
    with suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def _pass_answers(server: socket.socket, client: socket.socket) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with server, client, suppress(OSError):
        while count := server.recv_into(buffer):
            client.sendall(buffer[:count])
        client.shutdown(socket.SHUT_RDWR)
