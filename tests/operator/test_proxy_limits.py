"""A proxy that ends calls as nginx does when a request's body is past its limit."""

import socketserver
import struct
import threading

import pytest
import torch

from tests.support.programs import Cli

HEADERS, RST_STREAM, SETTINGS = 1, 3, 4
ACK, END_STREAM_AND_HEADERS = 1, 5


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


class RefusingProxy(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.read(len(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
        self.wfile.write(frame(SETTINGS, 0, 0))
        while header := self.rfile.read(9):
            kind, flags, stream = struct.unpack(">BBI", header[3:])
            self.rfile.read(int.from_bytes(header[:3]))
            if kind == SETTINGS and not flags & ACK:
                self.wfile.write(frame(SETTINGS, ACK, 0))
            if kind == HEADERS:
                self.wfile.write(self.server.refuse(stream))


REFUSALS = {
    "error code 2": lambda stream: frame(RST_STREAM, 0, stream, (2).to_bytes(4)),
    # In HPACK, 8 is the index of the name ":status".
    "413": lambda stream: frame(HEADERS, END_STREAM_AND_HEADERS, stream, b"\x08\x03413"),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_the_error_names_the_setting_of_nginx(write, refusal):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        proxy.refuse = REFUSALS[refusal]
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        cli = Cli(f"127.0.0.1:{proxy.server_address[1]}")
        error = cli.fails(1, "push", write({"w": torch.ones(4)}), "m")
        proxy.shutdown()
    assert refusal in error
    assert "client_max_body_size" in error
