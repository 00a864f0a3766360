"""Usage: receive.py PORT. Needs WEBHOOK_SECRET, and `pip install standardwebhooks`."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

webhook = Webhook(os.environ["WEBHOOK_SECRET"])
# A message can come twice. A real platform keeps these in its database.
seen: set[int] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            event = webhook.verify(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
        except WebhookVerificationError:
            self.send_error(401)
            return
        if event["id"] not in seen:
            seen.add(event["id"])
            print(f"Job {event['data']['job_id']} ({event['data']['name']}): {event['type']}", flush=True)
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver)
print(f"Listening on port {server.server_port}.", flush=True)
server.serve_forever()
