"""A real VictoriaTraces on loopback, from a program that the user supplies."""

import contextlib
import re
import subprocess
import tempfile

import httpx

from tests.programs import free_port, running


@contextlib.contextmanager
def serving(program):
    """Yields the process, its port, its path for OTLP, and a function that counts its spans."""
    port = free_port()

    def stored() -> int:
        text = http.get(f"http://127.0.0.1:{port}/metrics").text
        return sum(map(int, re.findall(r"^vt_storage_rows{.*} (\d+)$", text, re.MULTILINE)))

    with tempfile.TemporaryDirectory() as data, httpx.Client(trust_env=False) as http:
        flags = f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={data}"
        # It goes by the spans' own times, and those of the workload are fixed.
        lasting = "-retentionPeriod=50y", "-futureRetention=50y"
        with running(program, *flags, *lasting, port=port, stderr=subprocess.DEVNULL) as process:
            yield process, port, "/insert/opentelemetry/v1/traces", stored
