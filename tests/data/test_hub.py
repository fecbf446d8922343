import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlparse

import datasets
import pytest

from headcount.data.prepare import prepare
from headcount.errors import UserError

CARD = """---
configs:
- config_name: de-en
  data_files:
  - {split: train, path: de-en/train-*}
  - {split: validation, path: de-en/validation-*}
  - {split: test, path: de-en/test-*}
- config_name: fr-en
  data_files:
  - {split: train, path: fr-en/train-*}
---
"""
LOOPBACK_MAIN = """
import os, sys
from headcount.cli.main import main
sys.addaudithook(lambda event, args: event == "socket.getaddrinfo" and args[0] != "127.0.0.1" and os._exit(99))
sys.exit(main())
"""


def translations(pairs, target="de"):
    features = datasets.Features({"translation": datasets.Translation([target, "en"])})
    return datasets.Dataset.from_dict({"translation": [{"en": en, target: de} for en, de in pairs]}, features)


def hub(place, **settings):
    return prepare({"name": "hub", "id": str(place), "source": "en", "target": "de"} | settings)


@pytest.fixture
def repository(tmp_path, expected, numbered):
    """WMT14's layout, where HEADCOUNT_DATA finds it."""
    folder = tmp_path / "corpora" / "wmt" / "wmt14"
    shards = {
        "de-en/train-00000-of-00002": expected[:6],
        "de-en/train-00001-of-00002": expected[6:],
        "de-en/validation-00000-of-00001": numbered[:2],
        "de-en/test-00000-of-00001": numbered[2:5],
        "fr-en/train-00000-of-00001": numbered,
    }
    for name, pairs in shards.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        translations(pairs, name[:2]).to_parquet(folder / f"{name}.parquet")
    (folder / "README.md").write_text(CARD)
    return folder


def test_a_copy_of_a_repository_is_found_by_its_id(repository, trained_on, expected):
    before = set(repository.parent.parent.rglob("*"))
    corpus = hub("wmt/wmt14", name="wmt14", config="de-en")
    assert trained_on(corpus) == expected
    assert corpus.summary["pairs"] == {"train": 10, "val": 2, "test": 3}
    assert list(hub(repository, config="de-en", test=["validation", "test"]).tests) == ["validation", "test"]
    assert hub(repository, config="fr-en", target="fr").summary["pairs"] == {"train": 180, "val": 10, "test": 10}
    assert set(repository.parent.parent.rglob("*")) == before


def test_a_folder_name_is_not_a_pattern(repository, tmp_path, trained_on, expected):
    assert trained_on(hub(repository.rename(tmp_path / "größe [1] a=b"), config="de-en")) == expected


def test_a_new_test_file_tokenises_nothing_again(repository, numbered):
    before = hub(repository, config="de-en")
    translations(numbered[:7]).to_parquet(repository / "de-en/test-00000-of-00001.parquet")
    after = hub(repository, config="de-en")
    assert (len(after.tests["test"]), after.tokenizer_file) == (7, before.tokenizer_file)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Config name is missing.*de-en"),
        ({"config": "cs-en"}, "cs-en.*not found.*de-en"),
        ({"config": "de-en", "target": "fr"}, "no column called fr.*translation.de"),
        ({"config": "de-en", "val": "dev"}, "no split called dev; set data.val to one of train, validation, test"),
        ({"config": "de-en", "revision": "v2"}, "data.revision does nothing"),
        ({"id": "./absent"}, "there is no folder"),
        ({"id": None}, "needs data.id"),
    ],
)
def test_mistakes_get_one_line(repository, settings, message):
    with pytest.raises(UserError, match=message) as error:
        hub(repository, **settings)
    assert "\n" not in str(error.value)


def test_saved_folders_flat_or_nested(tmp_path, trained_on, expected, numbered):
    splits = {"train": translations(expected), "dev": translations(numbered[:2]), "test": translations(numbered[:3])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "nested [1]")
    corpus = hub(tmp_path / "nested [1]")
    assert (trained_on(corpus), len(corpus.val)) == (expected, 2)
    datasets.Dataset.from_list([{"en": en, "de": de} for en, de in numbered]).save_to_disk(tmp_path / "flat")
    assert hub(tmp_path / "flat").summary["pairs"] == {"train": 180, "val": 10, "test": 10}


def test_csv_in_a_repository_stays_text(tmp_path, inputs, trained_on, expected):
    (tmp_path / "repository").mkdir()
    for split in ("train", "validation", "test"):
        shutil.copy(inputs / "comma.csv", tmp_path / "repository" / f"{split}.csv")
    assert trained_on(hub(tmp_path / "repository")) == expected


def test_other_formats_load_through_the_library_and_an_edit_is_noticed(tmp_path, trained_on):
    (tmp_path / "repository").mkdir()
    for word in ("dog", "cat"):
        for split in ("train", "validation", "test"):
            path = tmp_path / "repository" / f"{split}.json"
            path.write_text(json.dumps([{"en": word, "de": "Tier"}], indent=1))
            os.utime(path, (0, 0))
        assert trained_on(hub(tmp_path / "repository")) == [(word, "Tier")]


def hub_handler(folder, requests):
    """As much of the Hub's API as loading needs, for one dataset, `lab/pairs`, with one revision, `v2`."""
    commit = "a" * 40
    content = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    entries = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in content.items()]
    entries += [{"type": "directory", "path": path.name, "oid": commit} for path in folder.iterdir() if path.is_dir()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlparse(self.path).path).replace("/v2", f"/{commit}")
            requests.append(path)
            name = path.partition(commit)[2].strip("/")
            if "lab/pairs" not in path or commit not in path:
                return self.reply(b"", "RevisionNotFound" if "lab/pairs" in path else "RepoNotFound")
            if "/resolve/" in path:
                return self.reply(content.get(name, b""), None if name in content else "EntryNotFound")
            if "/tree/" in path:
                deep = "recursive=true" in self.path.lower()
                below = [e for e in entries if e["path"].startswith(name) and e["path"] != name]
                found = [e for e in below if deep or e["path"].rpartition("/")[0] == name]
                return self.reply(json.dumps(found).encode(), None if found else "EntryNotFound")
            return self.reply(json.dumps({"id": "lab/pairs", "sha": commit}).encode())

        do_HEAD = do_GET

        def reply(self, body, error=None):
            self.send_response(404 if error else 200)
            self.send_header("X-Error-Code", error or "")
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    return Handler


@pytest.mark.slow
def test_a_dataset_is_fetched_by_id_config_and_revision_once(repository, serve, tmp_path, expected):
    requests = []
    env = os.environ | {
        "HF_ENDPOINT": serve(hub_handler(repository, requests)),
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }

    def show(*overrides):
        command = [sys.executable, "-c", LOOPBACK_MAIN, "data", "data=wmt14", *overrides, "--show", "train"]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    first = show("data.id=lab/pairs", "data.revision=v2")
    assert [tuple(json.loads(line).values()) for line in first.stdout.splitlines()] == expected, first.stderr
    assert not any("fr-en/train" in path for path in requests)
    requests.clear()
    assert (show("data.id=lab/pairs", "data.revision=v2").stdout, requests) == (first.stdout, [])
    wrong = show("data.id=lab/pairs", "data.revision=v3")
    assert (wrong.returncode, wrong.stderr.count("\n")) == (2, 1)
    assert "v3" in wrong.stderr
