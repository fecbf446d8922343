"""What makes two runs, two evaluations or two versions of the code the same."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from headcount.config.variants import locate, outside_targets
from headcount.data.corpus import EvalSet
from headcount.runs import MACHINE_SETTINGS
from headcount.storage import digest

PACKAGE = Path(__file__).resolve().parent
# Data preparation is not listed: a run's identity holds the hash of what it produced.
TRAINING_CODE = (
    "model/*.py",
    "assembly.py",
    "data/batching.py",
    *(f"training/{name}.py" for name in ("module", "graphs", "backward", "datamodule", "fit")),
    *(f"training/{name}.py" for name in ("optimizers", "schedules", "averaging")),
)
NOT_TRAINING_CODE = ("multihead.py", "multihead_masks.py")
EVALUATION_CODE = ("search.py", "translator.py", "metrics.py", "evaluation.py")

# Where and how fast a run goes, and what is done with it afterwards. `attention` and the shared sizes are left out
# because each site holds what they come to.
NOT_IDENTITY = {
    "": ("data", "attention", "search", "wandb", "launcher", "out"),
    "model": ("heads", "kv_heads", "d_k", "d_v"),
    "trainer": ("max_epochs", *MACHINE_SETTINGS),
}


def run_id(config: dict[str, Any], data_fingerprint: str) -> str:
    def kept(node: dict[str, Any], name: str) -> dict[str, Any]:
        return {
            key: kept(value, key) if not name and key in NOT_IDENTITY else value
            for key, value in node.items()
            if key not in NOT_IDENTITY[name]
        }

    return digest([whole_numbers_as_ints(kept(config, "")), data_fingerprint])


def whole_numbers_as_ints(node: Any) -> Any:
    """`schedule.warmup=0` and `schedule.warmup=0.0` are one run."""
    if isinstance(node, dict):
        return {key: whole_numbers_as_ints(value) for key, value in node.items()}
    if isinstance(node, list):
        return [whole_numbers_as_ints(value) for value in node]
    return int(node) if isinstance(node, float) and node.is_integer() else node


def evaluation_key(pairs: EvalSet, search: dict[str, Any], bleu_tokenize: str) -> str:
    return digest([pairs.name, pairs.fingerprint, search, bleu_tokenize, code_of(package_files(EVALUATION_CODE))])


def code_fingerprint(config: dict[str, Any]) -> str:
    return digest(code_of([*package_files(TRAINING_CODE), *outside_files(config).values()]))


def code_by_module(config: dict[str, Any]) -> dict[str, str]:
    """The same code in parts, so that a report can tell an arm's own variant from a change to what the arms share."""
    outside = {name: digest(code_of([file])) for name, file in outside_files(config).items()}
    return {"headcount": code_fingerprint({}), **outside}


@cache
def package_files(patterns: tuple[str, ...]) -> list[Path]:
    files = (file for pattern in patterns for file in sorted(PACKAGE.glob(pattern)))
    return [file for file in files if file.name not in NOT_TRAINING_CODE]


def code_of(files: Iterable[Path]) -> list[str]:
    return [without_comments(file) for file in files]


@cache
def without_comments(file: Path) -> str:
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


def is_installed(file: Path) -> bool:
    homes = [PACKAGE, *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib"))]
    return "site-packages" in file.parts or any(file.resolve().is_relative_to(home) for home in homes)


def source_of(module: str) -> Path | None:
    # Finding a module imports its parents, and a user's package that is never really imported may raise anything.
    with suppress(Exception):
        spec = importlib.util.find_spec(module)
        if spec and spec.origin and spec.origin.endswith(".py"):
            return Path(spec.origin)
    return None


def outside_files(config: dict[str, Any]) -> dict[str, Path]:
    """By module name: the files of the outside classes that a config names, and the user's own files they import."""
    found: dict[str, Path] = {}

    def visit(name: str, named_in_config: bool = False) -> None:
        top = name.partition(".")[0]
        in_library = top in sys.stdlib_module_names or ((file := source_of(top)) is not None and is_installed(file))
        if name in found or (in_library and not named_in_config) or (file := source_of(name)) is None:
            return
        found[name] = file
        parent = name.rpartition(".")[0]
        for other in [] if in_library else [parent, *imports_of(file, name if file.stem == "__init__" else parent)]:
            visit(other)

    for target in outside_targets(config):
        visit(locate({"_target_": target}).__module__, named_in_config=True)
        visit(target.rpartition(".")[0])
    return dict(sorted(found.items()))


def own_sources(config: dict[str, Any]) -> dict[str, str]:
    """The text of the outside files that are not installed, by the path at which an import finds them."""
    sources = {}
    for name, file in outside_files(config).items():
        if not is_installed(file):
            place = name.replace(".", "/") + ("/__init__.py" if file.stem == "__init__" else ".py")
            sources[place] = file.read_bytes().decode(errors="surrogateescape")
    return sources


def imports_of(file: Path, package: str | None) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names
