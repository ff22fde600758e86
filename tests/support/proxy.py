"""A loopback proxy that counts what its clients receive."""

import contextlib
import socket
import threading


class CountingProxy:
    def __init__(self, server):
        host, port = server.rsplit(":", 1)
        self._server = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._received, self._sent = [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def take_counts(self):
        """Bytes received and sent by clients since the last call."""
        counts = sum(self._received), sum(self._sent)
        self._received.clear()
        self._sent.clear()
        return counts

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            server = socket.create_connection(self._server)
            for route in ((server, client, self._received), (client, server, self._sent)):
                threading.Thread(target=self._copy, args=route, daemon=True).start()

    @staticmethod
    def _copy(source, target, counts):
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                counts.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
