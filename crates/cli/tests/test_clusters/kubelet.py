"""Serves containers' logs as a kubelet does: kubelet.py FOLDER. FOLDER has the certificate. It prints its port.

It fails for the pods of a test while FOLDER/holds has a file named logs-TEST, and it ends with its input.
"""

import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])


class Logs(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        pod = self.path.split("/")[3]
        is_held = (FOLDER / "holds" / f"logs-{pod.split('-')[0]}").exists()
        self.send_response(500 if is_held else 200)
        self.end_headers()
        self.wfile.write(f"output of {pod}\n".encode() + b"\xff")


server = ThreadingHTTPServer(("127.0.0.1", 0), Logs)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(FOLDER / "cert", FOLDER / "key")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
