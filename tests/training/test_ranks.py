"""The number of devices does not change the experiment. Each test runs over gloo, and over NCCL given the GPUs."""

import json
import os
import random
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from headcount.runs import RunFolder

pytestmark = pytest.mark.slow

PROBE = """
import os, signal
import lightning as L, torch
from headcount.model.dropout import Dropout

class Probe(L.Callback):
    def on_train_start(self, trainer, module):
        self.seen, self.masks = [], []

    def on_before_backward(self, trainer, module, loss):
        # The model's dropout is off, so this is the first mask that the micro-batch draws.
        self.masks.append(Dropout(0.5)(torch.ones(256, device=module.device)).cpu())

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.gradients = torch.cat([weight.grad.flatten() for weight in module.parameters()]).cpu()

    def on_train_batch_end(self, trainer, module, outputs, update, index):
        self.seen.append({"gradients": self.gradients, "micro_batches": len(update.batches), "tokens": update.tokens})
        place = os.path.join(trainer.default_root_dir, f"probe-{trainer.global_rank}.pt")
        torch.save({"updates": self.seen, "masks": self.masks}, place)
        if os.environ.get("STOP_AT") == str(trainer.global_step) and trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), signal.SIGTERM)
"""
STEPS = 12
SETTINGS = [
    *("data=files", "data.train=[train.en,train.de]", "data.val=[val.en,val.de]", "data.test=[test.en,test.de]"),
    *("data.vocab_size=300", "model=micro", "model.layers=1", "model.d_model=16", "model.d_ff=16", "model.dropout=0"),
    *("batch_tokens=70", f"trainer.max_steps={STEPS}", "trainer.precision=64-true", "trainer.threads=1"),
    # Without an epsilon that large, Adam turns the rounding in a gradient of zero into a full step.
    *("optimizer=adam", "optimizer.eps=1e-3", "optimizer.lr=0.03", "trainer.gradient_clip=1", "search.max_extra=3"),
    *("+callbacks.probe._target_=probe.Probe", "wandb.mode=disabled"),
]


class Bench:
    def __init__(self, folder, accelerator):
        self.folder, self.accelerator = folder, accelerator
        (folder / "probe.py").write_text(PROBE)
        words, rng = ["a", "b", "c", "d", "e", "f"], random.Random(0)
        # Long sentences fill an update nearly alone, which leaves a rank with nothing.
        lengths = {"train": [1, 2, 3] * 4 + [60, 64, 66, 40, 55, 62], "val": [5, 30], "test": [9, 1, 25, 4, 2, 14, 6]}
        for name, counts in lengths.items():
            sentences = [rng.choices(words, k=count) for count in counts]
            (folder / f"{name}.en").write_text("".join(" ".join(each) + "\n" for each in sentences))
            (folder / f"{name}.de").write_text("".join(" ".join(each[::-1]) + "\n" for each in sentences))

    def command(self, out, *settings):
        return [
            "-m",
            "headcount",
            "train",
            *SETTINGS,
            f"trainer.accelerator={self.accelerator}",
            f"out={out}",
            *settings,
        ]

    def need(self, devices):
        if self.accelerator == "cuda" and torch.cuda.device_count() < devices:
            pytest.skip(f"needs {devices} GPUs")

    def train(self, out, devices, *settings, code=0, **env):
        self.need(devices)
        command = [sys.executable, *self.command(out, f"trainer.devices={devices}", *settings)]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return self.run(out)

    def run(self, out):
        (config,) = self.folder.glob(f"{out}/*/config.json")
        return RunFolder(config.parent)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def bench(request, tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("ranks"), request.param)
    bench.need(2)
    return bench


@pytest.fixture(scope="module")
def alone(bench):
    return bench.train("alone", 1)


def probed(run, rank=0):
    return torch.load(run.path / f"probe-{rank}.pt")


def assert_same_run(run, expected):
    assert run.path.name == expected.path.name
    ours, theirs = (safetensors.torch.load_file(each.weights) for each in (run, expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)
    for ours, theirs in zip(run.read_history(), expected.read_history(), strict=True):
        assert {**ours, "seconds": 0} == pytest.approx({**theirs, "seconds": 0}, rel=1e-9)
    sizes = []
    for theirs in expected.evaluations.iterdir():
        ours = run.evaluation(theirs.name)
        hypotheses = (ours / "hypotheses.txt").read_text().splitlines()
        assert hypotheses == (theirs / "hypotheses.txt").read_text().splitlines()
        sizes.append(len(hypotheses))
        # Each sentence has a loss of its own, so these show the order even where hypotheses are alike.
        for name, values in np.load(theirs / "statistics.npz").items():
            np.testing.assert_allclose(np.load(ours / "statistics.npz")[name], values, rtol=1e-9)
        scores = [json.loads((folder / "scores.json").read_bytes()) for folder in (ours, theirs)]
        for metric in ("bleu", "chrf", "perplexity"):
            assert scores[0][metric] == pytest.approx(scores[1][metric], rel=1e-9)
        assert len(set(hypotheses)) > len(hypotheses) // 2
    assert sorted(sizes) == [2, 7]


@pytest.mark.parametrize(("devices", "micro_batch_tokens"), [(1, 8), (2, 2), (3, 8192)])
def test_ranks_and_accumulation_give_the_gradients_and_scores_of_one_batch(bench, alone, devices, micro_batch_tokens):
    run = bench.train(f"on-{devices}", devices, f"trainer.micro_batch_tokens={micro_batch_tokens}")
    expected = probed(alone)["updates"]
    assert len(expected) == STEPS and {update["micro_batches"] for update in expected} == {1}
    assert min(update["tokens"] for update in expected) < max(update["tokens"] for update in expected) / 2
    counts = set()
    for rank in range(devices):
        for ours, theirs in zip(probed(run, rank)["updates"], expected, strict=True):
            assert ours["gradients"].dtype == torch.float64 and theirs["gradients"].abs().max() > 1e-3
            torch.testing.assert_close(ours["gradients"], theirs["gradients"], rtol=0, atol=1e-11)
            counts.add(ours["micro_batches"])
    assert 0 in counts if devices == 3 else max(counts) > 1
    assert_same_run(run, alone)

    masks = [tuple(mask.tolist()) for rank in range(devices) for mask in probed(run, rank)["masks"]]
    assert len(set(masks)) == len(masks) > STEPS
    assert "Warning" not in run.log.read_text() and "site-packages" not in run.log.read_text()


def test_a_run_resumes_on_other_device_counts(bench, alone):
    bench.train("moved", 2, code=1, STOP_AT="3")
    bench.train("moved", 1, code=1, STOP_AT="7")
    run = bench.train("moved", 2)
    assert len(probed(run)["updates"]) == STEPS - 7
    assert_same_run(run, alone)


def test_two_torchrun_nodes_train_stop_and_finish_one_run(bench, alone):
    def on_two_nodes(**env):
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",") * 2
        loopback = dict.fromkeys(
            ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo" if sys.platform == "linux" else "lo0"
        )
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", *meeting]
        nodes = [
            subprocess.Popen(
                [*torchrun, f"--node-rank={node}", *bench.command("torchrun")],
                cwd=bench.folder,
                env=os.environ | env | loopback | {"CUDA_VISIBLE_DEVICES": gpus[node]},
                stdout=subprocess.PIPE,
                text=True,
            )
            for node in (0, 1)
        ]
        try:
            return [(node.communicate(timeout=600)[0], node.returncode) for node in nodes]
        finally:
            for node in nodes:
                node.terminate()

    assert on_two_nodes(STOP_AT="5") == [("", 1), ("", 1)]
    assert bench.run("torchrun").state()["cause"] == "stopped by a signal after step 5"
    (first, code), second = on_two_nodes()
    assert code == 0 and "BLEU" in first and second == ("", 0)
    run = bench.run("torchrun")
    assert json.loads(run.result.read_bytes())["hardware"]["devices"] == 2
    assert len(probed(run, rank=1)["updates"]) == STEPS - 5
    assert_same_run(run, alone)
