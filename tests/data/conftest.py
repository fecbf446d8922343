import json
import socket
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from headcount.data.prepare import prepare


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADCOUNT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HEADCOUNT_DATA", str(tmp_path / "corpora"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Stops and fails any test here that looks up another host, even if a library swallows the error."""
    resolve, hosts = socket.getaddrinfo, []

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            hosts.append(host)
            raise OSError(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not hosts


@pytest.fixture
def serve():
    """Starts a loopback server with a request handler, and gives its address."""
    servers = []

    def start(handler):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def inputs():
    return Path(__file__).parent / "inputs"


@pytest.fixture
def expected(inputs):
    return [tuple(json.loads(line).values()) for line in (inputs / "expected.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture
def files():
    """Prepares `data=files`. The training files also serve for evaluation, unless told otherwise."""

    def run(train, **settings):
        config = {"name": "files", "source": "en", "target": "de", "train": train, "val": train, "test": train}
        return prepare(json.loads(json.dumps(config | settings, default=str)))

    return run


@pytest.fixture
def trained_on():
    """The pairs that a model would be fed, decoded from their ids."""

    def decode(corpus):
        sides = corpus.train.source, corpus.train.target
        return list(zip(*(corpus.tokenizer.decode([ids.tolist() for ids in side]) for side in sides), strict=True))

    return decode


@pytest.fixture
def aligned(tmp_path):
    def write(pairs, name="corpus"):
        paths = [tmp_path / f"{name}.en", tmp_path / f"{name}.de"]
        for side, path in enumerate(paths):
            path.write_text("".join(pair[side] + "\n" for pair in pairs), "utf-8")
        return paths

    return write


@pytest.fixture
def numbered():
    return [(f"This is sentence {n}.", f"Das ist Satz {n}.") for n in range(200)]
