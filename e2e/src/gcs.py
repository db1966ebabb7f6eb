"""gcp-storage-emulator, with what it lacks: TLS, and a place to trade a key for a token."""

import contextlib
import http.server
import json
import ssl
import sys
import threading

from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

host, port = sys.argv[1].split(":")
storage, turn = Storage(use_memory_fs=True), threading.Lock()
create_bucket("backups", storage)


class Handler(RequestHandler):
    def parse_request(self):
        if not super().parse_request():
            return False
        if self.path == "/token":
            self.rfile.read(int(self.headers["content-length"]))
            body = json.dumps({"token_type": "Bearer", "access_token": "granted", "expires_in": 3600})
            self.send_response(200)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body.encode())
        elif self.headers["authorization"] != "Bearer granted":
            self.send_error(401)
        else:
            with turn:
                getattr(self, f"do_{self.command}")()
        return False

    def end_headers(self):
        self.send_header("connection", "close")
        super().end_headers()

    def finish(self):
        super().finish()
        # An answer has no length, so only TLS's own farewell shows that it is whole.
        with contextlib.suppress(OSError):
            self.connection.unwrap()


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("public.crt", "private.key")
server = http.server.ThreadingHTTPServer((host, int(port)), lambda *it: Handler(storage, *it))
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
