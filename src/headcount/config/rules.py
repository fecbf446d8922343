"""What types cannot say: ranges, choices, and settings that follow from others."""

import math
from typing import Any

from headcount.config.schema import SITES
from headcount.errors import UserError
from headcount.limits import MAX_BEAM

CHOICES = {
    "trainer.precision": ("auto", "bf16-mixed", "32-true", "64-true"),
    "trainer.accelerator": ("auto", "cpu", "cuda"),
    "search.length_penalty": ("gnmt", "length"),
    "wandb.mode": ("auto", "offline", "disabled"),
}
PRECISION_NAMES = {"bf16": "bf16-mixed", "32": "32-true", "64": "64-true"}
DIAGNOSTICS = ("attention", "gradients", "clean_loss", "memory", "length")

_RATES = ("dropout", "embedding_dropout", "attention_dropout", "activation_dropout")
_SIZES = ("heads", "kv_heads", "d_k", "d_v")
# Each is (lowest, highest, keys), both ends included. The upper ends are far above any real experiment.
RANGES = [
    (1, 65_536, [f"model.{site}{size}" for site in ("", *(f"{site}." for site in SITES)) for size in _SIZES]),
    (1, 262_144, ["model.d_model", "model.d_ff"]),
    (1, 1024, ["model.layers", "model.decoder_layers", "averaging.checkpoints", "trainer.threads"]),
    (1, MAX_BEAM, ["search.beam"]),
    (1, 4096, ["trainer.devices", "trainer.num_nodes", "launcher.runs_at_once"]),
    (1, 10**9, ["batch_tokens", "trainer.max_steps", "trainer.micro_batch_tokens", "trainer.validations"]),
    (0, 0.99, [*(f"model.{rate}" for rate in _RATES), "label_smoothing"]),
    (0, 2**32 - 1, ["seed"]),
    (0, 10**9, ["trainer.checkpoint_seconds", "search.max_ratio", "search.max_extra"]),
    (0, 10, ["search.alpha"]),
    (1e-6, 10**6, ["trainer.max_epochs", "trainer.gradient_clip"]),
    (1e-6, 1, ["averaging.interval"]),
]


def lookup(config: dict[str, Any], key: str) -> Any:
    """The value at a dotted key, or None."""
    value: Any = config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def check(config: dict[str, Any]) -> None:
    """Check the settings that `config` holds, which may be only some of them."""
    for key, choices in CHOICES.items():
        if (value := lookup(config, key)) not in (None, *choices):
            raise UserError(f"{key}={value} is not known; choose from {', '.join(choices)}")
    for low, high, keys in RANGES:
        for key in keys:
            if (value := lookup(config, key)) is not None and (math.isnan(value) or not low <= value <= high):
                raise UserError(f"{key}={value} is out of range; choose from {low} to {high}")
    for name in config.get("diagnostics", ()):
        if name not in DIAGNOSTICS:
            raise UserError(f"there is no diagnostic called {name}; choose from {', '.join(DIAGNOSTICS)}")


def settle(config: dict[str, Any]) -> None:
    """Check the config and fill in what follows from it, so that two ways to say the same thing become one."""
    trainer, model = config["trainer"], config["model"]
    trainer["precision"] = PRECISION_NAMES.get(trainer["precision"], trainer["precision"])
    check(config)
    if trainer["max_steps"] is None and trainer["max_epochs"] is None:
        raise UserError("there is no budget; set trainer.max_steps or trainer.max_epochs")
    config["diagnostics"] = sorted(set(config["diagnostics"]))
    if model["decoder_layers"] is None:
        model["decoder_layers"] = model["layers"]
    if model["embedding_dropout"] is None:
        model["embedding_dropout"] = model["dropout"]
    for name in SITES:
        site = model[name]
        site["score"] = site["score"] or config["attention"]
        site["heads"] = site["heads"] or model["heads"]
        site["kv_heads"] = site["kv_heads"] or model["kv_heads"] or site["heads"]
        for size in ("d_k", "d_v"):
            if not (site[size] or model[size]) and model["d_model"] % site["heads"]:
                raise UserError(
                    f"{site['heads']} heads do not divide model.d_model={model['d_model']}; "
                    "choose another count, or set model.d_k and model.d_v"
                )
            site[size] = site[size] or model[size] or model["d_model"] // site["heads"]
        if site["heads"] % site["kv_heads"]:
            raise UserError(f"{site['kv_heads']} key/value heads do not divide the {site['heads']} {name} heads")
    if model["heads"] and not model["d_model"] % model["heads"]:
        model["d_k"], model["d_v"] = (model[size] or model["d_model"] // model["heads"] for size in ("d_k", "d_v"))
