import lightning as L
import pytest
import torch

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.training import graphs, module

pytestmark = pytest.mark.filterwarnings("ignore")
# Several micro-batches of several shapes, with dropout. A small epsilon would turn rounding into whole steps.
SETTINGS = [
    *("trainer.micro_batch_tokens=100", "model.dropout=0.2", "model.attention_dropout=0.1", "diagnostics=[gradients]"),
    *("optimizer=adam", "optimizer.eps=1e-3", "data.max_length=30"),
]


class Gradients(L.Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, trainer, module, *_):
        self.seen.append(torch.cat([weight.grad.flatten() for weight in module.parameters()]).double())
        self.replayed = module.replayed


@pytest.fixture
def replayed_against_eager(fit, tmp_path, monkeypatch):
    def compare(tolerance, *settings):
        found, expected = Gradients(), Gradients()
        history = fit(found, *SETTINGS, *settings).read_history()
        monkeypatch.setattr(module, "can_replay", lambda *_: False)
        eager_history = fit(expected, *SETTINGS, *settings, f"out={tmp_path / 'eager'}").read_history()
        assert expected.replayed is None and len(history) == 12
        for ours, theirs in zip(found.seen, expected.seen, strict=True):
            assert (ours - theirs).norm() < tolerance * theirs.norm()
        for ours, theirs in zip(history, eager_history, strict=True):
            assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=tolerance)
        return found.replayed.run

    return compare


@pytest.mark.parametrize(("precision", "tolerance"), [("64-true", 1e-9), ("bf16-mixed", 0.05)])
def test_the_recorded_function_has_the_gradients_of_autograd(replayed_against_eager, monkeypatch, precision, tolerance):
    monkeypatch.setattr(module, "can_replay", lambda *_: True)
    monkeypatch.setattr(graphs, "Replayed", lambda function: function)
    replayed_against_eager(tolerance, f"trainer.precision={precision}")


@pytest.mark.cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("64-true", 1e-9), ("bf16-mixed", 0.05)])
@pytest.mark.parametrize(
    "variant",
    [
        "norm=post",
        "attention=additive positions=learned embeddings=untied",
        "positions=rotary norm=pre normalizer=rms activation=swiglu model.kv_heads=1",
        "positions=relative mixer=windowed activation=gelu",
        "positions=alibi attention=dot model.heads=8",
        "mixer=convolution",
    ],
)
def test_replays_train_as_eager_calls_do(replayed_against_eager, variant, precision, tolerance):
    settings = "trainer.accelerator=cuda", f"trainer.precision={precision}", *variant.split()
    assert len(replayed_against_eager(tolerance, *settings).graphs) > 1


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("diagnostics=[attention]", True),
        ("trainer.accelerator=cpu", False),
        ("trainer.devices=2", False),
        ("trainer.profile=true", False),
        ("trainer.compile=true", False),
        ("mixer=lstm", False),
        ("+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor", False),
        ("normalizer._target_=torch.nn.LayerNorm", False),
    ],
)
def test_only_built_in_code_on_one_gpu_is_replayed(setting, expected):
    config = compose(["model=micro", "trainer.accelerator=cuda", setting])
    assert graphs.can_replay(config, build_model(config, 50)) is expected
