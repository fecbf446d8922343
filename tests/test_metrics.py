import json
import math
import subprocess
import sys

import pytest
import sacrebleu
import torch
import torch.nn.functional as F

import headcount
from headcount.data.tokenizer import BOS, EOS
from headcount.metrics import Bleu, Chrf
from headcount.model.rows import Rows


def test_metrics_equal_sacrebleu_over_several_updates():
    hypotheses = ["Hi", "", "Der Hund läuft, schnell.", "a b c d e f", "猫"]
    references = ["Hi", "Nichts.", "Der Hund rennt, schnell.", "a b c x e f g", ""]
    for metric, oracle in ((Bleu(), sacrebleu.corpus_bleu), (Chrf(), sacrebleu.corpus_chrf)):
        metric.update(hypotheses[:2], references[:2])
        metric.update(hypotheses[2:], references[2:])
        assert metric.compute().item() == oracle(hypotheses, [references]).score > 0


def test_unequal_counts_are_refused():
    with pytest.raises(ValueError, match="2 hypotheses for 1"):
        Bleu().update(["a", "b"], ["a"])


@pytest.fixture
def stored(trained):
    result = json.loads((trained / "result.json").read_text())["test"]
    scores = trained.glob("evaluations/*/scores.json")
    return result, next(file.parent for file in scores if json.loads(file.read_text())["set"] == result["set"])


def test_a_runs_scores_equal_the_sacrebleu_commands(stored):
    result, folder = stored
    command = [sys.executable, "-m", "sacrebleu", folder / "references.txt", "-i", folder / "hypotheses.txt"]
    bleu, chrf = json.loads(subprocess.check_output([*command, "-m", "bleu", "chrf", "-w", "8"]))
    assert 10 < bleu["score"] < 100
    assert (result["bleu"], result["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-7)
    assert result["signature"] == bleu["signature"]


@torch.no_grad()
def test_perplexity_is_unsmoothed_and_counts_the_end_token(trained, stored):
    (result, folder), run = stored, headcount.load(trained, device="cpu")
    sides = (run.encode((folder / f"{name}.txt").read_text().splitlines()) for name in ("sources", "references"))
    losses = []
    for source, target in zip(*sides, strict=True):
        logits = run.model(Rows.padded([[*source, EOS]]), Rows.padded([[BOS, *target]]))[0]
        losses += F.cross_entropy(logits, torch.tensor([*target, EOS]), reduction="none").tolist()
    assert result["perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-5)
