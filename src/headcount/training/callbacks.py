"""The user's own Lightning callbacks."""

from typing import Any

import hydra
import lightning as L
from hydra.errors import InstantiationException

from headcount.errors import UserError


def user_callbacks(nodes: Any) -> list[L.Callback]:
    """`callbacks` is a list of `_target_` nodes, or a mapping from names to them."""
    callbacks = []
    for node in nodes.values() if isinstance(nodes, dict) else nodes or ():
        try:
            callback = hydra.utils.instantiate(node, _convert_="all")
        except InstantiationException as error:
            raise UserError(f"callbacks: {' '.join(str(error).split())}") from None
        if not isinstance(callback, L.Callback):
            raise UserError(f"callbacks: {node} is not a Lightning callback; give each one a _target_")
        callbacks.append(callback)
    return callbacks
