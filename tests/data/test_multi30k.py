import gzip
import hashlib
import socket
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from headcount.data import multi30k
from headcount.data.prepare import prepare
from headcount.errors import UserError

CONFIG = {"name": "multi30k", "source": "en", "target": "de"}


@pytest.fixture
def upstream(tmp_path, monkeypatch, serve):
    """A server with every upstream file name. Each file holds one line: its own name."""
    folder = tmp_path / "upstream" / "multi30k"
    for name in multi30k.CHECKSUMS:
        content = gzip.compress(name.encode()) if name.endswith(".gz") else name.encode()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        monkeypatch.setitem(multi30k.CHECKSUMS, name, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(multi30k, "URL", serve(partial(SimpleHTTPRequestHandler, directory=folder)) + "/")
    return folder


@pytest.fixture
def unreachable(upstream, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setattr(multi30k, "URL", f"http://127.0.0.1:{not_listening.getsockname()[1]}/")
        yield


def test_only_the_needed_files_are_downloaded(upstream, tmp_path, trained_on):
    corpus = prepare(CONFIG | {"source": "fr", "test": ["mscoco", "test2018"]})
    assert trained_on(corpus) == [("raw/train.fr.gz", "raw/train.de.gz")]
    assert [(name, test.references) for name, test in corpus.tests.items()] == [
        ("mscoco", ["raw/test_2017_mscoco.de.gz"]),
        ("test2018", ["raw/test_2018_flickr.de.gz"]),
    ]
    assert len(list((tmp_path / "corpora").rglob("*.*"))) == 8


def test_a_copy_under_headcount_data_is_used_and_left_untouched(upstream, unreachable, monkeypatch):
    def state():
        return {path: path.stat().st_mtime_ns for path in upstream.parent.rglob("*")}

    monkeypatch.setenv("HEADCOUNT_DATA", str(upstream.parent))
    before = state()
    corpus = prepare(CONFIG | {"name": "multi30k_tok", "target": "cs"})
    assert corpus.tests["test2016"].references == ["tok/test_2016_flickr.lc.norm.tok.cs"]
    assert state() == before
    (upstream / "raw/val.de.gz").write_bytes(gzip.compress(b"edited"))
    with pytest.raises(UserError, match=r"val.de.gz does not match"):
        prepare(CONFIG)


@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "checksum"), ("absent", "404"), ("offline", "refused")])
def test_a_failed_download_names_cause_and_alternative_and_leaves_nothing(upstream, tmp_path, request, fault, cause):
    if fault == "corrupt":
        (upstream / "raw/train.en.gz").write_text("<html>Please sign in</html>")
    elif fault == "absent":
        (upstream / "raw/train.en.gz").unlink()
    else:
        request.getfixturevalue("unreachable")
    with pytest.raises(UserError, match=f"cannot download .*{cause}.*HEADCOUNT_DATA.*data=grammar$"):
        prepare(CONFIG)
    assert [path.name for path in tmp_path.iterdir()] == ["upstream"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"target": "es"}, "choose from en, de, fr, cs"), ({"target": "cs", "test": "mscoco"}, "test2016, test2018$")],
)
def test_what_multi30k_lacks_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        prepare(CONFIG | settings)
