"""Time servers on loopback: Debian's chronyd, and one that answers as a test tells it to."""

import contextlib
import getpass
import socket
import struct
import threading
import time

from causaltrace_collector.ingest.probes import sntp
from tests.live.fleet import faked_clock
from tests.programs import eventually, program, running


@contextlib.contextmanager
def chronyd(folder, ahead_s=0):
    """Yields its `HOST:PORT`. With -x it leaves the machine's clock alone, and it asks nobody."""
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
    (clock := folder / f"chronyd-{port}.clock").write_text(f"{ahead_s:+}")
    settings = [f"port {port}", "bindaddress 127.0.0.1", "allow 127.0.0.1", "local stratum 8"]
    settings += ["cmdport 0", "bindcmdaddress /", f"pidfile {folder}/chronyd-{port}.pid"]
    flags = ["-x", "-d", "-4", "-U", "-u", getpass.getuser(), "-L", "2"]

    def answers():
        with contextlib.suppress(sntp.NoSample):
            return sntp.query("127.0.0.1", port, time.time_ns)

    with running(program("chronyd"), *flags, *settings, env=faked_clock(clock) if ahead_s else {}):
        eventually(answers)
        yield f"127.0.0.1:{port}"


class Scripted(contextlib.AbstractContextManager):
    """Answers with the fields that are set on it. While `silent`, it gives a wrong origin."""

    first, stratum, delay_s, dispersion_s, code = 0x24, 2, 0, 0, b"LOCL"
    ahead_s, held_s, silent, asked = 0, 0, False, 0

    def __init__(self, **fields):
        vars(self).update(fields)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.address = self._socket.getsockname()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __exit__(self, *_):
        self._socket.sendto(b"", self.address)
        self._thread.join()
        self._socket.close()

    def _serve(self):
        while (query := self._socket.recvfrom(1024))[0]:
            self.asked += 1
            now = (
                time.time_ns() + int((self.ahead_s + 2_208_988_800) * 10**6) * 1000 << 32
            ) // 10**9
            root = [int(seconds * 2**16) for seconds in (self.delay_s, self.dispersion_s)]
            head = struct.pack("!BBbbII4s8x", self.first, self.stratum, 6, -18, *root, self.code)
            times = struct.pack("!QQ", now % 2**64, (now + (self.held_s << 32)) % 2**64)
            origin = bytes(8) if self.silent else query[0][40:48]
            self._socket.sendto(head + origin + times, query[1])
