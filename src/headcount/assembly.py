"""From a resolved config to a model."""

from functools import partial
from typing import Any

from headcount.config.variants import factory, label
from headcount.errors import UserError
from headcount.model.attention import Attention, Site
from headcount.model.transformer import Architecture, Transformer

# The top-level keys that describe the model.
MODEL_KEYS = ("model", "positions", "norm", "normalizer", "residual", "activation", "embeddings", "mixer", "init")


def build_model(config: dict[str, Any], vocab_size: int) -> Transformer:
    try:
        model = Transformer(architecture(config, vocab_size))
    except ValueError as error:
        raise UserError(str(error)) from None
    refuse_idle_options(model, config)
    return model


def architecture(config: dict[str, Any], vocab_size: int) -> Architecture:
    shape = config["model"]
    d_model = shape["d_model"]

    def site(name: str) -> Site:
        settings = {**shape[name], "score": factory(shape[name]["score"])}
        return Site(d_model, **settings, dropout=shape["attention_dropout"], causal=name == "decoder")

    normalizer = partial(factory(config["normalizer"]), d_model)
    wrapper, join = factory(config["norm"]), factory(config["residual"])
    return Architecture(
        encoder_layers=shape["layers"],
        decoder_layers=shape["decoder_layers"],
        encoder=site("encoder"),
        decoder=site("decoder"),
        cross=site("cross"),
        embedding_dropout=shape["embedding_dropout"],
        embeddings=partial(factory(config["embeddings"]), vocab_size, d_model),
        positions=factory(config["positions"]),
        mixer=factory(config["mixer"]),
        feed_forward=partial(factory(config["activation"]), d_model, shape["d_ff"], shape["activation_dropout"]),
        residual=lambda: wrapper(normalizer, join(), shape["dropout"]),
        normalizer=normalizer,
        initialise=factory(config["init"])(d_model),
    )


def refuse_idle_options(model: Transformer, config: dict[str, Any]) -> None:
    """An arm whose option does nothing would be reported as a finding."""
    if any(isinstance(module, Attention) for module in model.encoder.modules()):
        return
    because = f"with {label(config['mixer'])}, which has no self-attention"
    if model.encoder.positions.has("rotate") or model.encoder.positions.has("bias"):
        raise UserError(f"{label(config['positions'])} does nothing {because}")
    shape = config["model"]
    shared = {"heads": shape["heads"], "kv_heads": shape["kv_heads"] or shape["heads"], "score": config["attention"]}
    shared |= {size: shape[size] for size in ("d_k", "d_v")}
    for name in ("encoder", "decoder"):
        for key, value in shared.items():
            if shape[name][key] != value:
                raise UserError(f"model.{name}.{key} does nothing {because}")
