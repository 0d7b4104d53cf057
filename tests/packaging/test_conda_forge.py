"""Fetching the build's packages, from a mirror that the test serves."""

import hashlib
import io
import os
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/lib/conda_forge.py"


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "served/conda-forge/noarch").mkdir(parents=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def publish(tmp_path, name, text):
    """Returns the package's line for a lock file."""
    path = tmp_path / f"served/conda-forge/noarch/{name}-1.0-0.tar.bz2"
    with tarfile.open(path, "w:bz2") as archive:
        for file in (f"include/{name}.h", "info/licenses/LICENSE"):
            entry = tarfile.TarInfo(file)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text))
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()} noarch/{path.name}\n"


def fetch(tmp_path, mirror, lock):
    (tmp_path / "lock").write_text(lock)
    command = [sys.executable, SCRIPT, tmp_path / "lock", tmp_path / "build/tree"]
    variables = os.environ | {"CONDA_CHANNEL_ALIAS": mirror, "NO_PROXY": "127.0.0.1"}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_packages_share_a_tree_and_keep_their_licenses(tmp_path, mirror):
    lock = "# Two.\n\n" + publish(tmp_path, "one", b"1") + publish(tmp_path, "two-static", b"2")
    done = fetch(tmp_path, mirror, lock)
    assert done.returncode == 0, done.stderr
    build = tmp_path / "build"
    assert {
        str(each.relative_to(build)): each.read_text() for each in build.rglob("*") if each.is_file()
    } == {
        "tree/include/one.h": "1",
        "tree/include/two-static.h": "2",
        "tree/licenses/one/LICENSE": "1",
        "tree/licenses/two-static/LICENSE": "2",
    }


def test_a_changed_package_is_refused_and_the_old_tree_stays(tmp_path, mirror):
    lock = publish(tmp_path, "one", b"1")
    assert fetch(tmp_path, mirror, lock).returncode == 0
    publish(tmp_path, "one", b"changed")
    done = fetch(tmp_path, mirror, lock)
    assert done.returncode == 1 and "one-1.0-0.tar.bz2 has the SHA-256" in done.stderr
    assert (tmp_path / "build/tree/include/one.h").read_text() == "1"
    assert os.listdir(tmp_path / "build") == ["tree"]


def test_a_missing_package_is_named(tmp_path, mirror):
    done = fetch(tmp_path, mirror, f"{'0' * 64} noarch/absent-1.0-0.conda\n")
    assert done.returncode == 1 and "cannot download noarch/absent-1.0-0.conda" in done.stderr
    assert "Traceback" not in done.stderr and os.listdir(tmp_path / "build") == []
