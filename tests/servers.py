"""Small HTTP servers on loopback for the proxy and gateway tests."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve(cleanup, handle):
    """`handle(request, body)` gets a `BaseHTTPRequestHandler`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            handle(self, self.rfile.read(int(self.headers.get("content-length", 0))))

        do_GET = do_PUT = do_POST

        def answer(self, status, body, headers=()):
            self.send_response(status)
            for name, value in (*headers, ("content-length", len(body))):
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    cleanup.callback(server.shutdown)
    return server
