"""A study that version 0.1.0 stored. Later versions must open it as it is: never regenerate it."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch

from headcount import load, results
from headcount.cli.main import dispatch
from headcount.data.corpus import EvalSet
from headcount.errors import UserError
from headcount.evaluation import evaluate
from headcount.training.checkpoints import AtomicCheckpointIO

STORED = Path(__file__).parent / "fixtures/format-1"
SOURCES = ["kud sup lod nut", "pur hed jir kup lod"]
REVERSED = ["nut lod sup kud", "lod kup jir hed pur"]


@pytest.fixture
def run(tmp_path):
    (config,) = STORED.glob("*/config.json")
    return shutil.copytree(config.parent, tmp_path / "moved and renamed")


def lines(file):
    return file.read_text(encoding="utf-8").splitlines()


def test_it_translates_and_scores_as_it_did(run):
    translator = load(run, device="cpu")
    assert translator.translate(SOURCES) == REVERSED
    folders = list(run.glob("evaluations/*"))
    assert len(folders) == 2
    for folder in folders:
        stored = json.loads((folder / "scores.json").read_bytes())
        pairs = EvalSet(stored["set"], lines(folder / "sources.txt"), lines(folder / "references.txt"))
        again = evaluate(translator, pairs, "13a")
        assert again.hypotheses == lines(folder / "hypotheses.txt")
        for metric in ("bleu", "chrf", "perplexity"):
            assert again.scores[metric] == pytest.approx(stored[metric], rel=1e-5)


def test_its_results_and_status_can_be_read(capsys):
    (row,) = results(STORED / "studies/stored").to_dict("records")
    assert (row["arm"], row["seed"], row["status"], row["parameters"]) == ("reverse", 1, "done", 10_640)
    assert (row["bleu"], row["perplexity"]) == pytest.approx((100, 1.121), abs=0.001)
    dispatch(["status", str(STORED)])
    assert capsys.readouterr().out.endswith("\n1 done\n")


def test_outside_code_in_a_moved_run_needs_trust(headcount, run, tmp_path):
    record = json.loads((run / "config.json").read_bytes())
    record["config"]["model"]["cross"]["score"] = {"_target_": "theirs.Score"}
    (run / "config.json").write_text(json.dumps(record))
    (run / "code").mkdir()
    (run / "code/theirs.py").write_text(
        "from headcount.config.variants import locate\n"
        "open('imported', 'w').close()\n"
        "Score = locate({'_option_': 'attention/scaled_dot'})\n"
    )
    assert "pass --trust" in headcount("translate", run, input=SOURCES[0], code=2).stderr
    assert not (tmp_path / "imported").exists()
    assert headcount("translate", run, "--trust", input=SOURCES[0]).stdout == f"{REVERSED[0]}\n"
    assert (tmp_path / "imported").exists()


def test_a_pickle_is_refused_unopened_as_weights_or_as_a_checkpoint(run, tmp_path):
    class LeavesMark:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "mark"),)

    torch.save({"format": 1, "state_dict": LeavesMark()}, run / "checkpoint.pt")
    assert load(run).translate(SOURCES) == REVERSED
    with pytest.raises(UserError, match="holds more than tensors"):
        AtomicCheckpointIO().load_checkpoint(run / "checkpoint.pt")
    (run / "weights.safetensors").write_bytes(pickle.dumps(LeavesMark()))
    with pytest.raises(UserError, match="is damaged"):
        load(run)
    assert not (tmp_path / "mark").exists()
