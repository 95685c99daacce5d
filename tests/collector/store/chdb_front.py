"""ClickHouse's current engine, chDB, behind as much of its HTTP interface as the client uses.

python -m tests.collector.store.chdb_front FOLDER PORT

chDB is one process with no asynchronous inserts and no replication, so the front acts out both:
- A waiting asynchronous insert is held for as long as a busy server would hold it.
- A database named `lagging_...` is two, like replicas behind a load balancer. Each request goes to
  either, and what it writes reaches the other a little later. No setting makes a read wait.
- Replicated tables become plain ones.
"""

import contextlib
import random
import re
import sys
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.programs import ROOT, free_port, running

_INSERT = re.compile(rb"(INSERT INTO [^\n]*?) FORMAT (\w+)\n", re.DOTALL)
_FORMAT = re.compile(r"\bFORMAT (\w+)\s*$")
_REPLICATED = re.compile(r"Replicated(\w+)\('[^']+', '[^']+'(?:, )?")
# Clusters of one shard, whose replicas are all the engine itself. It reaches them without a socket.
_REPLICA = "<replica><host>127.0.0.1</host><port>{port}</port></replica>"
_CONFIG = f"""<clickhouse><tcp_port>{{port}}</tcp_port><remote_servers>
    <one><shard>{_REPLICA}</shard></one>
    <two><shard><internal_replication>true</internal_replication>{_REPLICA * 2}</shard></two>
</remote_servers></clickhouse>"""
LAG_S = 0.3
_LAGGING = re.compile(rb"lagging_[0-9a-f]{32}")
_HELD_MS = 200
_TRANSPORT = {
    "query",
    "query_id",
    "database",
    "wait_end_of_query",
    "client_protocol_version",
    "send_progress_in_http_headers",
    "http_headers_progress_interval_ms",
    "enable_http_compression",
    "prefer_localhost_replica",
}


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self._body()
        text = (options["query"].encode() + b"\n" if "query" in options else b"") + body
        try:
            if options.get("async_insert") == "1" and _INSERT.match(text):
                time.sleep(int(options.get("async_insert_busy_timeout_max_ms", _HELD_MS)) / 1000)
            status, answer = 200, self._balance(options, text)
        except Exception as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _balance(self, options, text):
        if text.startswith((b"CREATE", b"ALTER")) and _LAGGING.search(text):
            self._run(options, _LAGGING.sub(rb"\g<0>_b", text))
        database = options.get("database", "")
        if not _LAGGING.fullmatch(database.encode()):
            return self._run(options, text)
        here, there = random.sample([database, f"{database}_b"], 2)
        answer = self._run(options | {"database": here}, text)
        if text.startswith(b"INSERT"):
            if not _INSERT.match(text):
                fold = re.search(rb"SELECT (\d+)", text)[1].decode()
                rows = f"SELECT * FROM {here}.folding WHERE fold = {fold}"
                text = f"INSERT INTO folding {rows}".encode()
            threading.Timer(LAG_S, self._run, [options | {"database": there}, text]).start()
        return answer

    def _run(self, options, text):
        parameters = {k.removeprefix("param_"): v for k, v in options.items() if "param_" in k}
        settings = [
            f"{name} = '{value}'"
            for name, value in options.items()
            if name not in _TRANSPORT and not name.startswith("param_")
        ]
        with self.server.session(options.get("database"), settings) as session:
            if insert := _INSERT.match(text):
                with tempfile.NamedTemporaryFile() as file:
                    file.write(text[insert.end() :])
                    file.flush()
                    statement, form = insert[1].decode(), insert[2].decode()
                    session.query(f"{statement} FROM INFILE '{file.name}' FORMAT {form}")
                return b""
            # There is no Keeper to pass a statement on, and nobody to pass it to.
            sql = _REPLICATED.sub(r"\1(", re.sub(r"ON CLUSTER \w+", "", text.decode()))
            sql = sql.replace("Distributed(two", "Distributed(one")  # or it would write twice
            form = _FORMAT.search(sql)
            sql, form = (sql[: form.start()], form[1]) if form else (sql, "TabSeparated")
            return session.query(sql, form, params=parameters).bytes()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, folder, port):
        import chdb

        config = Path(folder) / "config.xml"
        config.write_text(_CONFIG.format(port=port))
        self._connect = lambda: chdb.connect(f"{folder}?config-file={config}")
        self._keeps_engine_alive = self._connect()
        self._idle, self._lock = {}, threading.Lock()
        super().__init__(("127.0.0.1", port), Front)

    @contextlib.contextmanager
    def session(self, database, settings):
        """Requests run side by side, as on a server."""
        with self._lock:
            idle = self._idle.setdefault((database, *settings), [])
            if idle:
                session = idle.pop()
            else:
                session = self._connect()
                if database:
                    session.query(f"USE {database}")
                if settings:
                    session.query(f"SET {', '.join(settings)}")
        try:
            yield session
        finally:
            idle.append(session)


@contextlib.contextmanager
def clickhouse(folder, port=None):
    """Yields a function that gives the URL of a new database."""
    port = port or free_port()
    command = sys.executable, "-m", "tests.collector.store.chdb_front", folder, port
    with running(*command, port=port, cwd=ROOT):
        yield lambda prefix="test": f"http://127.0.0.1:{port}/{prefix}_{uuid.uuid4().hex}"


if __name__ == "__main__":
    Server(sys.argv[1], int(sys.argv[2])).serve_forever()
