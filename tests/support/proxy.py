"""A proxy on loopback in front of a test server, which records requests and can interfere."""

import contextlib
import http.client
import http.server
import threading


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := (self.command, self.path, self.headers))
        status, headers, content = self.server.before(*request), {}, b""
        if not status:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.to)) as to:
                to.request(self.command, self.path, body, dict(self.headers))
                answer = to.getresponse()
                status, headers, content = answer.status, answer.headers, answer.read()
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        is_head = self.command == "HEAD"
        self.send_header(
            "Content-Length", headers.get("Content-Length", 0) if is_head else len(content)
        )
        self.end_headers()
        self.wfile.write(content)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = forward


class _Proxy(http.server.ThreadingHTTPServer):
    """`before(method, path, headers)` may return a status, which is then the whole answer."""

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.to = port
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.before = lambda method, path, headers: None

    def handle_error(self, *_):
        """Clients hang up when they are killed."""


@contextlib.contextmanager
def proxy_for(store):
    with _Proxy(store.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
