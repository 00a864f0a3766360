"""A replica's server, which needs only Python. Its name is its version, from WORD, and its id."""

import base64
import hashlib
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

NAME = f"{os.environ.get('WORD', 'v1')} {os.environ['SKYPILOT_SERVE_REPLICA_ID']}"
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        getattr(self, f"on_{url.path[1:]}", self.on_anything)()

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def answer(self, text, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def on_anything(self):
        time.sleep(float(self.query.get("seconds", 0)))
        self.answer(NAME)

    def on_health(self):
        print("probed", self.command, self.headers.get("X-Key"), self.body.decode())
        self.answer("", 500 if Path("sick").exists() else 200)

    def on_echo(self):
        seen = {name.lower(): value for name, value in self.headers.items()}
        seen |= {"path": self.path, "size": len(self.body), "pid": os.getpid()}
        self.answer(json.dumps(seen), **{"X-Accel-Redirect": "/.skyfleet/door"})

    def on_hang_up(self):
        print("hung up on", self.command)
        self.close_connection = True

    def on_events(self):
        """The second waits for a file, which the test makes once it has heard the first."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {NAME}\n\n".encode())
        while not Path(self.query["until"]).exists():
            time.sleep(0.05)
        self.wfile.write(b"data: last\n\n")
        self.close_connection = True

    def on_socket(self):
        """Returns each short message."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        while head := self.rfile.read(6):
            text = bytes(byte ^ head[2 + n % 4] for n, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(text)]) + text)
            if head[0] == 0x88:
                break
        self.close_connection = True


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        super(HTTPServer, self).server_bind()  # without looking up its own name


if __name__ == "__main__":
    Server((os.environ.get("HOST", ""), int(sys.argv[1])), Handler).serve_forever()
