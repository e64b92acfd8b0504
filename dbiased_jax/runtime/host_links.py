"""Sockets between host 0 of a job and each other host. Host 0 passes on what the others must hear."""

import atexit
import contextlib
import os
import queue
import signal
import socket
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import NoReturn, Self

import msgspec

_MEETING_SECONDS, _GRACE_SECONDS, _FAREWELL_SECONDS = 60, 0.5, 10


class _Failure(msgspec.Struct):
    host: int
    message: str
    status: int


class Links:
    def __init__(self, host: int, peers: list[socket.socket]) -> None:
        for peer in peers:
            peer.setblocking(True)
        self._host, self._peers = host, [Connection(peer.detach()) for peer in peers]
        self._inbox: queue.SimpleQueue[list[tuple[int, bytes]]] = queue.SimpleQueue()
        self._voice = threading.RLock()  # The thread that ends the job keeps it.
        self._readers = [threading.Thread(target=self._read, args=[p], daemon=True) for p in self._peers]
        for reader in self._readers:
            reader.start()

    @classmethod
    def accept(cls, server: socket.socket, others: int) -> Self:
        server.settimeout(_MEETING_SECONDS)
        return cls(0, [server.accept()[0] for _ in range(others)])

    @classmethod
    def join(cls, address: tuple[str, int], host: int) -> Self:
        return cls(host, [socket.create_connection(address, _MEETING_SECONDS)])

    def gather(self, own: bytes) -> list[bytes]:
        parts = [(self._host, own)]
        if self._host == 0:
            self._send(parts := sorted(parts + [self._inbox.get()[0] for _ in self._peers]))
        else:
            self._send(parts)
            parts = self._inbox.get()
        return [part for _, part in parts]

    def end_job(self, error: BaseException) -> None:
        """Makes the others exit, and lets the caller raise its error."""
        if isinstance(error, KeyboardInterrupt):
            failure = _Failure(self._host, "interrupted", 128 + signal.SIGINT)
        else:
            failure = _Failure(self._host, str(error) or repr(error), 1)
        self._voice.acquire()
        self._send(failure)
        # This runs before JAX's own handler, which would wait five minutes for the other hosts.
        atexit.register(self._leave, failure.status)

    def _send(self, message: list[tuple[int, bytes]] | _Failure) -> None:
        content = msgspec.msgpack.encode(message)
        with self._voice:
            for peer in self._peers:
                with contextlib.suppress(OSError):  # JAX ends a job that has lost a host.
                    peer.send_bytes(content)

    def _read(self, peer: Connection) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                message = msgspec.msgpack.decode(peer.recv_bytes(), type=list[tuple[int, bytes]] | _Failure)
                if isinstance(message, _Failure):
                    threading.Thread(target=self._follow, args=[message], daemon=True).start()
                else:
                    self._inbox.put(message)

    def _follow(self, failure: _Failure) -> None:
        """The main thread may be stuck in a computation of all hosts, which nothing interrupts."""
        time.sleep(_GRACE_SECONDS)  # A host that is failing too should say so itself.
        with self._voice:
            print(f"dbiased: host {failure.host} ended the job: {failure.message}", file=sys.stderr)
            self._send(failure)
            self._leave(failure.status)

    def _leave(self, status: int) -> NoReturn:
        """Host 0 goes last, because a host that loses JAX's coordinator aborts with a stack dump."""
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            deadline = time.monotonic() + (_FAREWELL_SECONDS if self._host == 0 else 0)
            for reader in self._readers:
                reader.join(deadline - time.monotonic())
        finally:
            os._exit(status)
