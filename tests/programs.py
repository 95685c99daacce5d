"""Real programs and processes for tests."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT.parent / "shared" / "traces"


def unavailable(what):
    """Skip on a laptop; fail in CI, where everything must be installed."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed")


def program(name):
    folders = [ROOT / ".tools" / "bin", "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    search = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(name, path=search) or unavailable(name)


def sample(name):
    """A third-party recording. These live outside the repository, so tests pass without them."""
    if not (SAMPLES / name).exists():
        pytest.skip(f"the recording {name} is not beside the checkout")
    return SAMPLES / name


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def eventually(check, seconds=30):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command, port=None, env=None, **options):
    """Start a process, wait for its port, and end it and its children afterwards."""
    process = subprocess.Popen(
        [str(word) for word in command], env=os.environ | (env or {}), **options
    )
    try:
        if port is not None:
            eventually(lambda: process.poll() is not None or listening(port), 60)
            assert process.poll() is None, f"{command} exited with {process.returncode}"
        yield process
    finally:
        if process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        process.wait()


@contextlib.contextmanager
def redis_server(env=None):
    """Gives the URL of a Redis server of its own."""
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(*command, "--dir", folder, port=port, env=env, stdout=subprocess.DEVNULL),
    ):
        yield f"redis://127.0.0.1:{port}"


@contextlib.contextmanager
def postgresql(env=None):
    """Gives the URL of a PostgreSQL server of its own, which keeps nothing safe."""
    initdb = Path(program("initdb")).resolve()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, **quiet}
        create = [initdb, "--no-sync", "--auth=trust", "--username=shop", "--encoding=UTF8", "data"]
        subprocess.run([*create, "--no-locale"], check=True, **options)
        server = [initdb.with_name("postgres"), "-D", "data", "-F", "-p", port, "-k", folder]
        with running(*server, "-h", "127.0.0.1", port=port, env=env, **options) as process:
            ready = [initdb.with_name("pg_isready"), "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: subprocess.run(ready, **quiet).returncode == 0)
            try:
                yield f"postgresql://shop@127.0.0.1:{port}/postgres"
            finally:
                process.send_signal(signal.SIGINT)  # without waiting for clients to leave


def faked_offset(seconds):
    """The variables that move a process's wall clock, as a wrong host's is, and no other clock."""
    asked = [program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    # It fails if a killed process with the same pid left its semaphore behind.
    library = eventually(lambda: subprocess.run(asked, capture_output=True, text=True).stdout)
    return {
        "LD_PRELOAD": library.strip(),
        "FAKETIME": f"{seconds:+f}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
