"""The project as users get it: installed into a new environment, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.programs import ROOT, program

pytestmark = pytest.mark.timeout(600)

SERVER_SIDE = {"duckdb", "fastapi", "grpcio", "numpy", "pyarrow", "scipy", "uvicorn"}


def run(*words, cwd, check=True):
    outside = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    words = [str(word) for word in words]
    done = subprocess.run(words, cwd=cwd, env=outside, capture_output=True, text=True, check=False)
    assert done.returncode == 0 or not check, done.stderr
    return done


class Environment:
    def __init__(self, folder, requirement):
        self._folder = folder
        run(find_uv_bin(), "venv", "--python", sys.executable, "env", cwd=folder)
        self.pip("install", requirement)

    def pip(self, *words):
        return run(find_uv_bin(), "pip", *words, "--python", "env", cwd=self._folder).stdout

    def causaltrace(self, *words, check=True):
        scripts = self._folder / "env" / ("Scripts" if sys.platform == "win32" else "bin")
        return run(scripts / "causaltrace", *words, cwd=self._folder, check=check)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    folder, git = tmp_path_factory.mktemp("repository"), program("git")
    files = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in files.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    anonymous = "-c", "user.name=test", "-c", "user.email=test@localhost"
    run(git, *anonymous, "commit", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, cwd=repository)
    (built,) = repository.glob("dist/*.whl")
    return built.as_uri()


def test_the_plain_install_has_no_server_dependency_and_says_what_to_install(tmp_path, wheel):
    environment = Environment(tmp_path, f"causaltrace @ {wheel}")
    installed = {
        package["name"] for package in json.loads(environment.pip("list", "--format=json"))
    }
    assert "causaltrace" in installed
    assert not installed & SERVER_SIDE
    for command in ("demo", "collector"):
        refused = environment.causaltrace(command, check=False)
        assert refused.returncode == 2
        assert "causaltrace[collector]" in refused.stderr
        assert "Traceback" not in refused.stderr
    assert "99 ms" in environment.causaltrace("experiment").stdout


def test_the_demo_runs_from_a_wheel(tmp_path, wheel):
    environment = Environment(tmp_path, f"causaltrace[collector] @ {wheel}")
    printed = environment.causaltrace("demo", "--seconds", 1).stdout
    (row,) = (line.split() for line in printed.splitlines() if line.startswith("shipping-1"))
    assert (row[1], row[-1]) == ("+2000.00", "skewed")
    assert float(row[3]) <= 2000 <= float(row[5])
    assert "wrote user/42" in printed


def test_an_install_from_a_git_url_has_the_command_and_the_viewer(tmp_path, repository):
    environment = Environment(tmp_path, f"causaltrace @ git+{repository.as_uri()}")
    assert "99 ms" in environment.causaltrace("experiment").stdout
    assert list(tmp_path.glob("env/**/causaltrace_collector/api/static/index.html"))
