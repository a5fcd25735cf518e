"""A gateway before the sandbox's ResourceManager, as sites have, that can be told to misbehave."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not (answer := self.server.fault(self.command)):
            headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if self.headers[name]}
            url = self.server.target + self.server.rewrite(self.path)
            response = requests.request(self.command, url, data=body, headers=headers, timeout=30)
            answer = response.status_code, response.content
        self.send_response(answer[0])
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer[1])

    do_GET = do_PUT = forward

    def log_message(self, *arguments):
        pass


@contextmanager
def gateway_to(sandbox):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.target, server.url = sandbox.resource_manager_urls[0], f"http://127.0.0.1:{server.server_port}"
        server.fault, server.rewrite = lambda method: None, lambda path: path
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
