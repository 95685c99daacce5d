"""Proxies in front of live services. Each gives its URL."""

import contextlib
import socket
import socketserver
import sys
import threading
import time

from tests.programs import ROOT, free_port, program, running

NGINX = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    proxy_cache_path {folder}/cache keys_zone=pages:1m;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; {directives} }}
    }}
}}
"""


@contextlib.contextmanager
def nginx(folder, upstream, directives=""):
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(
        NGINX.format(folder=folder, port=port, upstream=upstream, directives=directives)
    )
    with running(program("nginx"), "-e", "stderr", "-c", config, port=port):
        yield f"http://127.0.0.1:{port}/"


@contextlib.contextmanager
def sidecar(collector_url, traced, untraced):
    port = free_port()
    env = {
        "TRACED": traced,
        "UNTRACED": untraced,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector_url,
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=mesh,host.name=mesh-1",
    }
    uvicorn = [sys.executable, "-m", "uvicorn", "tests.live.sidecar:app", "--log-level", "warning"]
    with running(*uvicorn, "--port", port, port=port, env=env, cwd=ROOT):
        yield f"http://127.0.0.1:{port}/"


@contextlib.contextmanager
def slow_link(port, there_s, back_s):
    """The URL of a proxy to this port, which holds up the bytes of each direction."""

    def carry(source, target, delay_s):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(delay_s)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Link(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                there = self.request, far, there_s
                threading.Thread(target=carry, args=there, daemon=True).start()
                carry(far, self.request, back_s)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Link) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
