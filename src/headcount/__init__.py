"""Ablations of the Transformer: one study file in, a defensible table out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headcount.model.multihead import MultiheadAttention
    from headcount.report.frame import results
    from headcount.translator import load

__all__ = ["MultiheadAttention", "load", "results"]

# Imported on first use: `results` must not pay for torch, nor `MultiheadAttention` for Hydra.
_HOMES = {"MultiheadAttention": "model.multihead", "load": "translator", "results": "report.frame"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'headcount' has no attribute {name!r}")
    return getattr(import_module(f"headcount.{_HOMES[name]}"), name)
