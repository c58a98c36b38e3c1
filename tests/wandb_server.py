"""As much of W&B's server as its real client needs to log a run. Like the real one, it never frees a deleted id."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = 200, {}
        if self.path.endswith(("/graphql", "/file_stream")):
            request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
            if "query" in request:
                status, answer = self._answer(request["query"], request.get("variables") or {})
            elif rows := request.get("files", {}).get("wandb-history.jsonl"):
                self.server.runs[self.path.split("/")[-2]] += [json.loads(row)["_step"] for row in rows["content"]]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def _answer(self, query, variables):
        if "upsertBucket" not in query:
            return 200, {"data": {"viewer": {"entity": "me"}, "createRunFiles": {"files": []}}}
        if (name := variables["name"]) in self.server.deleted:
            # The real one says 409, which the client retries for 90 seconds before it raises the same error.
            return 410, {"errors": [{"message": f"run {name} was previously created and deleted; try a new run id"}]}
        self.server.runs.setdefault(name, [])
        bucket = {"id": name, "name": name, "project": {"name": "sweep", "entity": {"name": "me"}}}
        return 200, {"data": {"upsertBucket": {"bucket": bucket}}}

    def log_message(self, *_):
        pass


@contextmanager
def wandb_server():
    """Its `runs` has the logged steps of each id."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.runs, server.deleted = {}, set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
