"""From a config node to the class that it names.

A built-in variant is stored as `{"_option_": "attention/additive"}`, so that a run outlives a move of the class.
A node that still has a `_target_` names outside code.
"""

import inspect
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from headcount.errors import UserError
from headcount.locations import CONF

NAMING_KEYS = ("_option_", "_target_")


@cache
def built_in() -> dict[str, str]:
    """The class path of each shipped option that has its own."""
    return {
        f"{file.parent.name}/{file.stem}": line.removeprefix("_target_:").strip()
        for file in sorted(CONF.glob("*/*.yaml"))
        for line in file.read_text(encoding="utf-8").splitlines()
        if line.startswith("_target_:")
    }


def by_option_name(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    node = {key: by_option_name(value) for key, value in node.items()}
    option = next((name for name, target in built_in().items() if target == node.get("_target_")), None)
    return {"_option_": option, **arguments(node)} if option else node


def arguments(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in NAMING_KEYS}


def label(node: dict[str, Any]) -> str:
    return node["_option_"].replace("/", "=") if "_option_" in node else node["_target_"]


def outside_targets(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if "_target_" in node:
            yield node["_target_"]
        node = list(node.values())
    if isinstance(node, list):
        for value in node:
            yield from outside_targets(value)


def make_importable(folder: Path) -> None:
    # Last, so that a stray file cannot stand in for a library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def locate(node: Any) -> Any:
    if not isinstance(node, dict) or not any(key in node for key in NAMING_KEYS):
        raise UserError(f"{node} names no class; a variant's YAML file needs a _target_")
    target = node["_target_"] if "_target_" in node else built_in().get(node["_option_"])
    if target is None:
        raise UserError(f"this version of headcount has no {label(node)}")
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(f"cannot import {target} ({error}); name its folder with --config-dir") from None


def factory(node: dict[str, Any]) -> partial[Any]:
    """The class with the node's settings bound, once they fit its signature."""
    target, given = locate(node), arguments(node)
    parameters = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for key, value in given.items():
        if key not in parameters and not takes_any:
            raise UserError(f"{label(node)} has no setting called {key}")
        wanted = parameters[key].annotation if key in parameters else None
        if wanted in (int, float, bool, str) and type(value) not in ((int, float) if wanted is float else (wanted,)):
            raise UserError(f"{label(node)} needs {key} to be of type {wanted.__name__}, not {value!r}")
    return partial(target, **given)
