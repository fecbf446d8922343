import io
import json
import re
import shutil
import sys

import pytest

from headcount.cli.main import dispatch
from headcount.config.compose import compose
from headcount.data.config import CORPORA, checked
from headcount.errors import UserError
from headcount.locations import CONF


@pytest.fixture
def data(capsys):
    def run(*arguments):
        assert dispatch(["data", *arguments]) == 0
        return capsys.readouterr().out

    return run


def pairs(output):
    return [(row["source"], row["target"]) for row in map(json.loads, output.splitlines())]


def sets(*values):
    return ["data=files", "data.source=en", "data.target=de"] + [
        f"data.{key}={value}" for key, value in zip(("train", "val", "test"), values, strict=False)
    ]


def test_every_corpus_has_a_valid_option():
    assert {path.stem for path in (CONF / "data").glob("*.yaml")} == set(CORPORA)
    configs = {name: checked(compose([f"data={name}"])["data"]) for name in CORPORA}
    assert [config.name for config in configs.values()] == list(CORPORA)
    assert (configs["multi30k_tok"].bleu_tokenize, configs["multi30k_tok"].target) == ("none", "de")
    wmt14 = configs["wmt14"]
    assert (wmt14.id, wmt14.config, wmt14.vocab_size) == ("wmt/wmt14", "de-en", 37_000)


@pytest.mark.parametrize("folder", ["my corpus", "lr=0.1", "set [1]", "größe", "语料", "a (copy)", "it's"])
def test_odd_paths_work_as_typed(data, inputs, expected, tmp_path, folder):
    copy = shutil.copytree(inputs, tmp_path / folder)
    both, table = f"[{copy}/clean.en,{copy}/clean.de]", f"{copy}/comma.csv"
    assert pairs(data(*sets(both, table, table), "--show", "train")) == expected


def test_several_test_sets_can_be_typed_and_shown(data, inputs, expected):
    both, table = f"[{inputs}/gaps.en,{inputs}/gaps.de]", f"{inputs}/comma.csv"
    assert pairs(data(*sets(table, table, f"[{both},{table}]"), "--show", "comma")) == expected
    named = sets(table, table, f"{{news:{both},web:{table}}}")
    assert len(pairs(data(*named, "--show", "news"))) == 12
    with pytest.raises(UserError, match="choose from train, val, news, web"):
        data(*named, "--show", "nwes")


def test_a_users_own_option_prints_utf8_in_any_locale(inputs, expected, tmp_path, monkeypatch):
    table = str(inputs / "comma.csv")
    option = {"name": "files", "source": "en", "target": "de", "train": table, "val": table, "test": table}
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine.yaml").write_text(json.dumps(option))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii", write_through=True))
    dispatch(["data", "data=mine", "--show", "test"])
    assert pairs(output.getvalue().decode()) == expected


def test_the_audit_counts_what_was_planted(data, aligned, numbered):
    train = [*numbered[:50], *numbered[:3], ("", "leer"), ("same", "same"), ("[bold]\x1b[2J", "Ende")]
    val = [numbered[0], (numbered[1][0], "Anders."), (numbered[2][0], "Neu."), numbered[100]]
    test = [numbered[100], ("New.", numbered[5][1])]
    paths = [aligned(set_, name) for set_, name in [(train, "train"), (val, "val"), (test, "test")]]
    output = data(*sets(*(f"[{source},{target}]" for source, target in paths)))
    lines = [" ".join(line.split()) for line in output.splitlines()]
    planted = ["train 55 3 1", "val 4 0 0", "test 2 0 0", "1 dropped from training", "1 blank on a side"]
    planted += ["val in train 1 3 1", "test in train 0 0 1", "test in val 1 1 1", "55 [bold]\\x1b[2J", "Ende"]
    assert set(planted) <= set(lines)
    bins = re.findall(r"^ +\d+-\d+ +(\d+)[ #]+(\d+)", output, re.MULTILINE)
    assert [sum(map(int, side)) for side in zip(*bins, strict=True)] == [55, 55]
