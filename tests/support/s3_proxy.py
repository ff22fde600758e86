"""A loopback proxy before a real S3 store, for the faults that such a store rarely shows."""

import http.client
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # If it is set, the connection closes after this much of the body.
    cut_at: int | None = None


def error(status, code):
    return Answer(status, f"<Error><Code>{code}</Code><Message>test</Message></Error>".encode())


class S3Proxy(ThreadingHTTPServer):
    """`fault(request)` answers each request, or returns None to hang up; `forward` is the truth."""

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), Handler)
        self._store = endpoint.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.fault = self.forward
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def forward(self, request):
        connection = http.client.HTTPConnection(self._store)
        headers = {name: value for name, value in request.headers.items() if name != "expect"}
        connection.request(request.method, request.path, request.body, headers)
        response = connection.getresponse()
        kept = {k: v for k, v in response.getheaders() if k.lower() == "content-range"}
        answer = Answer(response.status, response.read(), kept)
        connection.close()
        return answer

    def handle_error(self, *_):
        """The server under test may hang up too."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.requests.append(Request(self.command, self.path, headers, b""))
        answer = self.server.fault(Request(self.command, self.path, headers, body))
        self.close_connection = answer is None or answer.cut_at is not None
        if answer:
            self.send_response(answer.status)
            for header in (answer.headers | {"Content-Length": len(answer.body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body[: answer.cut_at])

    do_GET = do_PUT = do_POST = relay

    def log_message(self, *_):
        pass
