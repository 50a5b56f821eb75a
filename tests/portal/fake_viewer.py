"""A fake viewer that starts in milliseconds and echoes requests. The dataset file's text selects its behaviour."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

dataset = Path(sys.argv[1])
behaviour = dataset.read_text(errors="replace") if dataset.exists() else ""
if behaviour == "invalid":
    print("Error: <b>not</b> an h5ad file", file=sys.stderr)
    sys.exit(2)
if behaviour == "noisy":
    sys.stderr.write("a warning\n" * 100_000)
if behaviour == "slow":
    print("Training <model>", flush=True)
    while not dataset.with_suffix(".go").exists():
        time.sleep(0.01)


class EchoHandler(BaseHTTPRequestHandler):
    def send_echo(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        echo = {"arguments": sys.argv[1:], "pid": os.getpid(), "path": self.path, "headers": dict(self.headers)}
        echo |= {"body": body, "active": int(dataset.with_suffix(".busy").exists())}
        echo["environment"] = {name: value for name, value in os.environ.items() if name.startswith("CELLPLASTICITY")}
        content, content_type = json.dumps(echo).encode(), "application/json"
        if self.path.endswith(".csv"):
            content, content_type = b'label\n"=(/static/x"\n', "text/csv"
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Set-Cookie", "session=viewer")
        if content_type == "text/csv":
            self.send_header("Content-Disposition", "attachment; filename=table.csv")
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = send_echo

    def log_message(self, *arguments):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler)
print(f"[cellxgene] Launching! Please go to http://127.0.0.1:{server.server_port} in your browser.")
print("[cellxgene] Type CTRL-C at any time to exit.", flush=True)
server.serve_forever()
