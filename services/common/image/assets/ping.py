"""Answers AgentCore's health checks. Without it a runtime is ready, yet every command fails."""

import io
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer, ThreadingMixIn


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.answer("/ping", b'{"status":"Healthy"}')

    def do_POST(self) -> None:
        self.answer("/invocations", b"{}")

    def answer(self, path: str, body: bytes) -> None:
        self.drain()
        found = self.path.partition("?")[0] == path
        body = body if found else b"{}"
        self.send_response(HTTPStatus.OK if found else HTTPStatus.NOT_FOUND)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def drain(self) -> None:
        """Reads the body, which would otherwise be taken for the connection's next request."""
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            self.skip(int(self.headers.get("Content-Length", "0")))
            return
        while True:
            size = int(self.rfile.readline().partition(b";")[0], 16)
            if size == 0:
                break
            self.skip(size + len(b"\r\n"))
        while self.rfile.readline().strip():
            pass

    def skip(self, size: int) -> None:
        while size > 0:
            piece = self.rfile.read(min(size, io.DEFAULT_BUFFER_SIZE))
            if not piece:
                return
            size -= len(piece)

    def log_message(self, format: str, *args: object) -> None:
        """Pings come every few seconds, and each line would be stored in CloudWatch."""


class Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True

    def server_bind(self) -> None:
        # HTTPServer's own version looks up this host's name, which can stall the start.
        TCPServer.server_bind(self)


if __name__ == "__main__":
    Server(("0.0.0.0", 8080), Handler).serve_forever()
