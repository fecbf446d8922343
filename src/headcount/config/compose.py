"""Hydra composition, ending in a plain dict in which every default is filled in."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from headcount.config import rules
from headcount.config.overrides import key_of, quote, single
from headcount.config.schema import Config
from headcount.config.variants import by_option_name, make_importable
from headcount.errors import UserError
from headcount.locations import CONF

ConfigStore.instance().store(name="schema", node=Config)
# Equation 3 at its highest point.
OmegaConf.register_new_resolver("peak_rate", lambda d_model, warmup: (d_model * warmup) ** -0.5, replace=True)


def compose(overrides: Iterable[str], folders: Sequence[Path] = ()) -> dict[str, Any]:
    """Options and modules are looked for in the package, then in `folders`, then in the current folder."""
    return resolve(compose_unresolved(overrides, folders))


def compose_unresolved(overrides: Iterable[str], folders: Sequence[Path] = ()) -> DictConfig:
    overrides = single(overrides)
    searched = list(dict.fromkeys(folder.resolve() for folder in (*folders, Path.cwd())))
    for folder in searched:
        admit(folder)
    if own := [override for override in overrides if re.match(r"hydra\b", key_of(override))]:
        raise UserError(
            f"{own[0]} does nothing here; out= names the folder for runs, and launcher= says where they run"
        )
    path = f"hydra.searchpath=[{','.join(quote(f'file://{folder}') for folder in searched)}]"
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = hydra.compose("config", [path, *overrides])
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        raise UserError(explain(error)) from None
    keys = {key_of(override) for override in overrides}
    if "trainer.max_epochs" in keys and "trainer.max_steps" not in keys:
        config.trainer.max_steps = None  # the budget that was asked for replaces the recipe's
    return config


def resolve(config: DictConfig) -> dict[str, Any]:
    try:
        plain = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(explain(error)) from None
    if unknown := unknown_keys(plain):
        raise UserError(no_such_key(unknown[0]))
    plain = by_option_name(plain)
    rules.settle(plain)
    return plain


def admit(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    # Hydra would quietly prefer the shipped option.
    for shipped in CONF.glob("*/*.yaml") if folder != CONF else ():
        if (own := folder / shipped.relative_to(CONF)).exists():
            raise UserError(f"{own} has the name of a built-in option; rename it")
    make_importable(folder)


def schema_keys(node: Any = None, prefix: str = "") -> list[str]:
    node = OmegaConf.to_container(OmegaConf.structured(Config)) if node is None else node
    keys = [prefix + key for key in node]
    for key, value in node.items():
        if isinstance(value, dict):
            keys += schema_keys(value, f"{prefix}{key}.")
    return keys


def unknown_keys(plain: dict[str, Any]) -> list[str]:
    """Keys outside the schema, which `+key=value` slips past Hydra."""
    known = set(schema_keys())
    closed = {"", *(key.rpartition(".")[0] for key in known)}
    present = schema_keys(plain)
    return [key for key in present if key not in known and key.rpartition(".")[0] in closed]


def no_such_key(key: str) -> str:
    known = schema_keys()
    if key in known:
        return f"{key} has no such entry; write ++{key}=... to add one"
    close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(
        key, known, n=1, cutoff=0.8
    )
    return f"there is no setting called {key}" + (f"; did you mean {close[0]}?" if close else " with these options")


def explain(error: BaseException) -> str:
    """One line from Hydra's several."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} is not known; choose from {', '.join(error.options or ())}"
    if match := re.match(r"Could not override '([^']+)'", str(error)):
        return no_such_key(match[1])
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
    if isinstance(cause, OmegaConfBaseException):
        return f"{cause.full_key}: {str(cause).splitlines()[0]}"
    return " ".join(str(error).split())
