"""Passes TCP connections on, from a port of its own on loopback."""

import contextlib
import math
import socket
import threading


class Forwarder:
    """After `most_bytes` in all, it holds back the rest. `connect` makes each onward socket."""

    def __init__(self, target, connect=socket.create_connection, most_bytes=math.inf):
        host, port = target.rsplit(":", 1)
        self._target, self._connect, self._left = (host, int(port)), connect, most_bytes
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._received, self._sent = [], [], []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_holding_back(self):
        return self._left < 0

    def take_counts(self):
        """Bytes received and sent by clients since the last call."""
        counts = sum(self._received), sum(self._sent)
        self._received.clear()
        self._sent.clear()
        return counts

    def reset(self):
        """Ends the connections, and passes all of later ones."""
        self._left = math.inf
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = self._connect(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far, self._sent), (far, near, self._received)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, counts):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                self._left -= len(data)
                if self._left < 0:
                    return
                counts.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()
