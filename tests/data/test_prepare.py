import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headcount
from headcount.data import encoding, store
from headcount.data.corpus import Corpus, Ragged
from headcount.data.prepare import prepare
from headcount.errors import UserError

SMALL = {"name": "copy", "train_pairs": 300}
SCRIPT = """
import json, sys
from headcount.data.prepare import prepare
corpus = prepare(json.loads(sys.argv[1]))
print(json.dumps([corpus.fingerprint, int(corpus.train.target.ids.sum()), {"torch", "datasets"} & set(sys.modules)],
                 default=sorted))
"""


def start(config, **env):
    command = [sys.executable, "-c", SCRIPT, json.dumps(config)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env)


def finish(process):
    return json.loads(process.communicate()[0])


def built(cache, kind):
    return [path for path in (cache / kind).glob("*") if path.is_dir()]


def test_ragged_indexes_like_a_list():
    ragged = Ragged.from_lists([[5, 6], [], [7]])
    assert [ids.tolist() for ids in ragged] == [[5, 6], [], [7]]
    assert (len(ragged), ragged.lengths.tolist(), ragged[-1].tolist()) == (3, [2, 0, 1], [7])
    assert ragged.offsets.dtype == np.int64


def test_a_corpus_opens_mapped_without_its_files(files, aligned, trained_on, numbered):
    paths = aligned(numbered)
    corpus = files(paths)
    for path in paths:
        path.unlink()
    for other in (Corpus.open(corpus.folder), pickle.loads(pickle.dumps(corpus))):
        assert isinstance(other.train.source.ids, np.memmap)
        assert trained_on(other) == numbered
        assert (other.val, other.tests, other.long) == (corpus.val, corpus.tests, None)
    assert len(pickle.dumps(corpus)) < 500
    assert not any(text in json.dumps(corpus.summary) for text in ("Satz", paths[0].parent.name))


def test_training_drops_whole_pairs_and_counts_them(files, aligned, trained_on, numbered, monkeypatch):
    monkeypatch.setattr(store, "BATCH_PAIRS", 2)
    fits, over = " ".join("a" * 256), " ".join("a" * 257)
    pairs = [("", "b"), ("b", " "), *numbered[:5], (over, "b"), (fits, fits), ("b", over), *numbered[5:]]
    corpus = files(aligned(pairs))
    assert trained_on(corpus) == [*numbered[:5], (fits, fits), *numbered[5:]]
    assert corpus.summary["dropped"] == {"blank on a side": 2, "over 256 pieces": 2}
    assert len(corpus.val) == len(pairs)


def test_an_evaluation_sentence_over_the_limit_is_refused_by_its_line(files, aligned, tmp_path):
    train = aligned([("a", "a")])
    assert len(files(train, test=aligned([("a", " ".join("a" * 1024))], "fits")).tests["test"]) == 1
    (tmp_path / "over.tsv").write_text("title\nen\tde\n\na\t" + "a " * 1025)
    with pytest.raises(UserError, match=r"over.tsv, line 4: the target has 1,025 pieces"):
        files(train, test=tmp_path / "over.tsv")


def test_an_edit_is_noticed_at_the_same_size_and_modification_time(files, aligned, trained_on):
    paths = aligned([("a dog", "ein Hund")])
    before, stat = files(paths).fingerprint, paths[0].stat()
    paths[0].write_text("a cat\n")
    os.utime(paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert trained_on(files(paths)) == [("a cat", "ein Hund")]
    assert files(paths).fingerprint != before


def test_only_training_validation_and_vocabulary_make_the_fingerprint(files, aligned, inputs, expected, cache):
    clean, other = aligned(expected), aligned(expected[:3], "other")
    first = files(clean)
    for same in (files(inputs / "spreadsheet.csv"), files(inputs / "nested.jsonl"), files(clean, test=other)):
        assert same.fingerprint == first.fingerprint
    assert len(built(cache, "tokens")) == 1
    changed = [files(clean, val=other), files(clean, vocab_size=350), files(aligned(expected[::-1], "r"), val=clean)]
    assert len({corpus.fingerprint for corpus in [first, *changed]}) == 4


def test_missing_sets_are_split_off_by_seed_and_share_no_sentence(files, aligned, trained_on, numbered):
    repeats = [(en.upper(), f"Anders {n}.") for n, (en, _) in enumerate(numbered)]
    repeats += [(f"Other {n}.", de) for n, (_, de) in enumerate(numbered)]
    paths = aligned(numbered + repeats)
    corpus = files(paths, val=None, test=None)
    val, test = (set(zip(s.sources, s.references, strict=True)) for s in (corpus.val, corpus.tests["test"]))
    assert len(val) == len(test) == 30
    assert val | test <= {*numbered, *repeats}
    texts = [{text.lower() for pair in pairs for text in pair} for pairs in (trained_on(corpus), val, test)]
    assert sum(map(len, texts)) == len(set.union(*texts))
    assert len(corpus.train) + 60 + corpus.summary["dropped"]["sharing a sentence with a held-out set"] == 600
    assert files(paths, val=None, test=None, seed=1).val != corpus.val
    assert files(paths, val=None).val == corpus.val
    assert files(paths, val=None, test={"test": None, "more": paths}).fingerprint == corpus.fingerprint
    with pytest.raises(UserError, match="too few different pairs"):
        files(paths, val=None, test=None, held_out=300)


def test_the_tokenizer_never_sees_held_out_text(files, aligned):
    words = [letter * 4 for letter in "abcdefghijklmnopqrstuvwxyz"]
    corpus = files(aligned([(word, word.upper()) for word in words]), val=None)
    assert [len(ids) > 1 for ids in corpus.tokenizer.encode(words)] == [word in corpus.val.sources for word in words]


def test_a_sampled_tokenizer_still_encodes_every_pair(files, aligned, trained_on, numbered, monkeypatch):
    monkeypatch.setattr(encoding, "TOKENIZER_PAIRS", 3)
    corpus = files(aligned(numbered))
    assert trained_on(corpus) == numbered
    assert corpus.tokenizer.vocab_size < 400


@pytest.mark.parametrize(
    ("target", "text", "name"),
    [
        ("de", "Ein Hund (犬) rennt.", "13a"),
        ("zh-CN", "2024", "zh"),
        ("jpn_Jpan", "2024", "ja-mecab"),
        ("target", "一只狗在跑。", "zh"),
        ("target", "犬が走っている。", "ja-mecab"),
    ],
)
def test_bleu_tokenizer_follows_the_target(files, aligned, target, text, name):
    if name == "ja-mecab" and sys.version_info >= (3, 15):
        pytest.importorskip("MeCab", reason="MeCab has no wheel for this Python")
    paths = aligned([("A dog runs.", text)])
    assert files(paths, target=target).bleu_tokenize == name
    assert files(paths, target=target, bleu_tokenize="char").bleu_tokenize == "char"


def test_japanese_without_mecab_is_refused_before_training(files, aligned, monkeypatch):
    monkeypatch.setitem(sys.modules, "MeCab", None)
    with pytest.raises(UserError, match=r"sacrebleu\[ja\]"):
        files(aligned([("A dog.", "犬だ。")]), target="ja")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"name": "multi30k", "train": "a.tsv"}, "data.train does nothing with data=multi30k"),
        ({"name": "copy", "depth": 1}, "data.depth does nothing"),
        ({"name": "grammar", "source": "en"}, "data.source does nothing"),
        ({"name": "gramar"}, "not a corpus"),
        ({"vocab_size": 100}, "out of range"),
        ({"min_length": 30}, "above data.max_length"),
        ({"bleu_tokenize": "14a"}, "choose from 13a"),
        ({"name": "files", "source": "en", "target": "EN"}, "both en"),
    ],
)
def test_settings_that_cannot_work_are_refused(config, message):
    with pytest.raises(UserError, match=message):
        prepare(config)


@pytest.mark.parametrize("setting", [{"seed": 1}, {"held_out": 5}, {"columns": [2, 1]}, {"quoted": True}])
def test_settings_that_these_files_ignore_are_refused(files, aligned, numbered, setting):
    with pytest.raises(UserError, match="does nothing"):
        files(aligned(numbered), **setting)


def test_an_interrupted_preparation_leaves_nothing_to_reuse(cache, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "save", interrupt)
        prepare(SMALL)
    assert not built(cache, "tokens")
    corpus = prepare(SMALL)
    # What a killed process leaves behind.
    tokens = corpus.tokenizer_file.parent
    tokens.rename(tokens.with_suffix(".partial"))
    assert (prepare(SMALL).tokenizer_file.parent / "target.ids").stat().st_size == corpus.train.target.ids.nbytes


def test_a_truncated_cache_is_named():
    ids = prepare(SMALL).tokenizer_file.with_name("source.ids")
    ids.write_bytes(ids.read_bytes()[:10])
    with pytest.raises(UserError, match="damaged; delete it"):
        prepare(SMALL)


def test_parallel_first_runs_build_once_and_later_runs_import_nothing_heavy(cache, tmp_path, monkeypatch):
    results = [finish(process) for process in [start(SMALL) for _ in range(3)]]
    assert [len(built(cache, kind)) for kind in ("text", "tokens", "corpora")] == [1, 1, 1]
    assert not any("torch" in imported for *_, imported in results)
    later = finish(start(SMALL))
    assert later[2] == []
    monkeypatch.setenv("HEADCOUNT_CACHE", str(tmp_path / "another"))
    alone = prepare(SMALL)
    assert {tuple(result[:2]) for result in [*results, later]} == {(alone.fingerprint, alone.train.target.ids.sum())}


@pytest.mark.parametrize(
    ("module", "old", "new", "rebuilt"),
    [
        ("data/grammar.py", '"aeiou"', '"aeioy"', True),
        ("data/tokenizer.py", '"bpe"', '"char"', True),
        ("limits.py", "MAX_TRAIN_PIECES = 256", "MAX_TRAIN_PIECES = 20", True),
        ("limits.py", "MAX_TRAIN_PIECES =", "UNRELATED = 1\nMAX_TRAIN_PIECES =", False),
    ],
)
def test_code_that_changes_a_corpus_misses_the_cache(tmp_path, cache, module, old, new, rebuilt):
    prepare(SMALL)
    copy = shutil.copytree(Path(headcount.__file__).parent, tmp_path / "code" / "headcount")
    code = (copy / module).read_text("utf-8")
    assert old in code
    (copy / module).write_text(code.replace(old, new), "utf-8")
    finish(start(SMALL, PYTHONPATH=str(copy.parent)))
    assert len(built(cache, "tokens")) == 1 + rebuilt
