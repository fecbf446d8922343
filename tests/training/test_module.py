import math

import lightning as L
import pytest
import safetensors.torch
import torch

from headcount.model.dropout import Dropout

pytestmark = pytest.mark.filterwarnings("ignore")
SAMPLE = 50_000


def test_dropout_is_independent_across_layers_steps_and_micro_batches(fit):
    masks = []

    class Watch(L.Callback):
        def on_train_start(self, trainer, module):
            for layer in module.modules():
                if isinstance(layer, Dropout) and layer.p:
                    layer.register_forward_hook(self.keep)

        def keep(self, layer, inputs, output):
            if layer.training:
                masks.append(((output == 0) & (inputs[0] != 0)).flatten()[:SAMPLE].double())

    wide = "model.d_model=256", "model.dropout=0.3"
    fit(Watch(), *wide, "trainer.max_steps=3", "batch_tokens=512", "trainer.micro_batch_tokens=300")
    assert len(masks) == 3 * 2 * 7
    stacked = torch.stack(masks)
    assert stacked.mean().item() == pytest.approx(0.3, abs=0.005)
    assert (torch.corrcoef(stacked) - torch.eye(len(masks))).abs().max() < 5 / math.sqrt(SAMPLE)  # 861 pairs


def test_the_final_weights_are_the_mean_of_the_last_checkpoints(fit):
    seen = {}

    class Watch(L.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            seen[trainer.global_step] = {name: value.clone() for name, value in module.model.state_dict().items()}

    run = fit(Watch(), "trainer.max_steps=10", "averaging.checkpoints=3", "averaging.interval=0.2")
    expected = {name: (seen[6][name] + seen[8][name] + seen[10][name]) / 3 for name in seen[10]}
    torch.testing.assert_close(safetensors.torch.load_file(run.weights), expected)
    assert not torch.equal(expected["embeddings.output"], seen[10]["embeddings.output"])


def test_the_history_has_the_scheduled_rate_and_ends_with_a_validation(fit):
    run = fit(L.Callback(), "trainer.max_steps=7", "optimizer=adam", "optimizer.lr=0.01", "schedule.warmup=2")
    history = run.read_history()
    assert [row["lr"] for row in history] == pytest.approx([0.005, 0.01, *(0.01 * n / 6 for n in (5, 4, 3, 2, 1))])
    assert [row["step"] for row in history if "val/perplexity" in row] == [4, 7]
