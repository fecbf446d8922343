"""Each diagnostic against a direct computation on the weights that it saw."""

import math
import shutil
import signal
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.loggers.logger import DummyLogger
from safetensors.torch import load_file

from headcount.analysis.maps import attention_maps
from headcount.assembly import build_model
from headcount.config import rules
from headcount.config.compose import compose
from headcount.data.batching import Order
from headcount.data.prepare import prepare
from headcount.data.tokenizer import BOS, EOS
from headcount.model.rows import Rows
from headcount.runs import RunFolder
from headcount.training import diagnostics
from headcount.training.checkpoints import STOP_SIGNALS, Resumable
from headcount.training.fit import fit
from headcount.training.outcomes import Interrupted
from headcount.translator import Translator

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

ALL = f"diagnostics=[{','.join(rules.DIAGNOSTICS)}]"


class Trained:
    def __init__(self, folder, overrides):
        self.config = compose(["trainer.precision=32", *overrides])
        self.corpus, self.run = prepare(self.config["data"]), RunFolder(folder)
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        try:
            fit(self.run, self.config, self.corpus, DummyLogger())
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        self.history = self.run.read_history()
        self.last = measured(self.history[-1])
        self.model = self.initial_model().eval()
        self.model.load_state_dict(load_file(self.run.weights))

    def initial_model(self):
        torch.manual_seed(self.config["seed"])
        return build_model(self.config, self.corpus.tokenizer.vocab_size)

    def training_pairs(self, indices):
        return [(self.corpus.train.source[index], self.corpus.train.target[index]) for index in indices]

    def encoded(self, pairs):
        return list(zip(*map(self.corpus.tokenizer.encode, (pairs.sources, pairs.references)), strict=True))


def measured(row):
    return {key.removeprefix("diagnostics/"): value for key, value in row.items() if key.startswith("diagnostics/")}


def predictions(model, pairs):
    """Logits, labels and which are real, with one pair to a row."""
    sources, targets = ([list(map(int, ids)) for ids in side] for side in zip(*pairs, strict=True))
    labels = Rows.padded([[*ids, EOS] for ids in targets])
    logits = model(Rows.padded([[*ids, EOS] for ids in sources]), Rows.padded([[BOS, *ids] for ids in targets]))
    return logits, labels.ids_BL, labels.real_BL


def mean_loss(model, pairs, smoothing):
    logits, labels, real = predictions(model, pairs)
    return F.cross_entropy(logits[real], labels[real], label_smoothing=smoothing)


@pytest.fixture(scope="module")
def watched(tmp_path_factory, quick):
    return Trained(tmp_path_factory.mktemp("watched"), [*quick, ALL])


def test_they_appear_at_validations_and_change_no_weight(watched, quick, tmp_path):
    assert set(diagnostics.DIAGNOSTICS) == set(rules.DIAGNOSTICS)
    assert [row["step"] for row in watched.history if measured(row)] == [6, 12]
    assert all(map(math.isfinite, watched.last.values()))
    assert Trained(tmp_path, quick).run.weights.read_bytes() == watched.run.weights.read_bytes()


def test_attention_entropy_and_logit_variance(watched):
    translator = Translator(watched.model, watched.corpus.tokenizer, {})
    sentences = [attention_maps(translator, *pair) for pair in watched.encoded(watched.corpus.val)]
    for site in ("encoder", "decoder", "cross"):
        rows = [row[~np.isnan(row)] for sites in sentences for weights in sites[site].layers[1] for row in weights]
        rows = [row.astype(float) for row in rows if len(row) > 1]
        # Log-weights are the logits less a constant.
        variance, entropy = np.mean([(np.log(row).var(ddof=1), -(row * np.log(row)).sum()) for row in rows], 0)
        assert watched.last[f"logit_variance/{site}"] == pytest.approx(variance, rel=1e-4)
        assert watched.last[f"attention_entropy/{site}"] == pytest.approx(entropy, rel=1e-4)


def test_clean_loss(watched):
    pairs = watched.training_pairs(range(len(watched.corpus.train)))
    smoothed = mean_loss(watched.model, pairs, watched.config["label_smoothing"]).item()
    assert watched.last["clean_loss"] == pytest.approx(smoothed, rel=1e-5)
    assert watched.last["clean_perplexity"] == pytest.approx(mean_loss(watched.model, pairs, 0).exp().item(), rel=1e-4)


def test_long_accuracy(quick, tmp_path):
    easy = ["data=copy", "mixer=convolution", "init=xavier", "optimizer.lr=0.02", "model.dropout=0"]
    run = Trained(tmp_path, [*quick, *easy, "trainer.max_steps=60", "diagnostics=[length,attention]"])
    logits, labels, real = predictions(run.model, run.encoded(run.corpus.long))
    right = logits.argmax(-1) == labels
    assert real.sum(1).min() > run.corpus.train.target.lengths.max() + 1
    assert run.last["long_accuracy/tokens"] == pytest.approx(right[real].double().mean().item())
    assert run.last["long_accuracy/sentences"] == pytest.approx((right | ~real).all(1).double().mean().item())
    assert [key for key in run.last if key.startswith("logit_variance")] == ["logit_variance/cross"]


def test_gradient_norms(quick, tmp_path):
    run = Trained(tmp_path, [*quick, "trainer.max_steps=1", "model.dropout=0", "diagnostics=[gradients]"])
    model, order = run.initial_model(), Order(run.corpus.train.target.lengths, 256, run.config["seed"])
    mean_loss(model, run.training_pairs(order[0]), run.config["label_smoothing"]).backward()
    parts = {"total": model, "embeddings": model.embeddings, "encoder_1": model.encoder, "decoder_1": model.decoder}
    expected = {
        f"gradient_norm/{name}": math.hypot(*(weight.grad.norm() for weight in part.parameters()))
        for name, part in parts.items()
    }
    assert run.last == pytest.approx(expected, rel=1e-4)


def test_they_do_not_count_as_training_time(quick, tmp_path, monkeypatch):
    clock, skipped = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 1000 * len(skipped))
    monkeypatch.setattr(diagnostics.PeakMemory, "measure", lambda *_: skipped.append(1) or {})
    assert Trained(tmp_path, [*quick, "diagnostics=[memory]"]).history[-1]["seconds"] < 1000
    assert len(skipped) == 2


def test_a_resumed_run_measures_the_same_and_remembers_its_peak(watched, quick, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resumable, "on_validation_end", Resumable.request_stop)
        patch.setattr(diagnostics, "peak_bytes", lambda device: 2**50)
        Trained(tmp_path, [*quick, ALL])
    resumed = Trained(tmp_path, [*quick, ALL])
    assert 100 < watched.last["peak_memory_mib"] < 2**20
    for step in (6, 12):
        assert measured(resumed.history[step - 1]) == measured(watched.history[step - 1]) | {"peak_memory_mib": 2**30}


@pytest.mark.slow
def test_two_ranks_measure_what_one_does(headcount, quick, tmp_path):
    found = []
    for devices in (1, 2):
        headcount(
            "train",
            *quick,
            ALL,
            "trainer.precision=64",
            "model.dropout=0",
            "optimizer=adamw",
            f"trainer.devices={devices}",
        )
        (result,) = tmp_path.glob("runs/*/result.json")
        found.append(measured(RunFolder(result.parent).read_history()[-1]))
        assert found[-1].pop("peak_memory_mib") > 100
        shutil.rmtree(tmp_path / "runs")
    assert found[1] == pytest.approx(found[0], rel=1e-6)
