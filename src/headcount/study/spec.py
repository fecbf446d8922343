"""A study as its author wrote it: a study file, or the sweep of a multirun."""

import itertools
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.override_parser.types import Glob, Override, ValueType

from headcount.config.overrides import key_of, parse, single
from headcount.config.schema import Config
from headcount.errors import UserError
from headcount.locations import CONF, EXPERIMENTS
from headcount.storage import digest

MAX_RUNS = 10_000
# The type of each key of a study file.
FILE_KEYS = {
    **dict.fromkeys(("name", "question", "baseline"), str),
    **dict.fromkeys(("base", "seeds", "axes"), list),
    **dict.fromkeys(("arms", "grid", "choose", "published"), dict),
}


@dataclass(frozen=True)
class Study:
    name: str
    arms: dict[str, list[str]]
    seeds: list[int]
    baseline: str
    question: str = ""
    base: list[str] = field(default_factory=list)
    choose: list[list[str]] = field(default_factory=lambda: [[]])  # candidates to pick among for each arm
    axes: list[str] = field(default_factory=list)
    published: dict[str, Any] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)  # where the user's own options and modules are
    shipped: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^/\\.\0][^/\\\0]{0,99}", self.name):
            raise UserError(f"{self.name!r} cannot name a folder; give the study another `name`")
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise UserError(f"the seeds must be different whole numbers, not {self.seeds}")
        if self.baseline not in self.arms:
            raise UserError(f"the baseline {self.baseline!r} is not an arm; the arms are {', '.join(self.arms)}")
        if "seed" in {*self.swept_keys, *map(key_of, self.base)}:
            raise UserError("a study sets its own seeds; list them under `seeds`, or pass --seeds")
        refuse_too_many(len(self.arms) * (len(self.seeds) + len(self.choose) - 1))

    @property
    def swept_keys(self) -> list[str]:
        overrides = itertools.chain(*self.arms.values(), *self.choose)
        return list(dict.fromkeys(map(key_of, overrides)))

    def narrowed(self, overrides: list[str], arms: str | None, seeds: str | None) -> "Study":
        """With the command line applied."""
        for key in map(key_of, overrides):
            if key in self.swept_keys:
                raise UserError(f"this study sweeps {key}, so it cannot be overridden; choose arms with --arms")
        kept = self.arms if arms is None else {name: self.arms[name] for name in self.arms_named(arms)}
        return replace(
            self,
            base=[*self.base, *overrides],
            arms=kept,
            baseline=self.baseline if self.baseline in kept else next(iter(kept)),
            seeds=self.seeds if seeds is None else whole_numbers(seeds.split(","), "--seeds"),
        )

    def arms_named(self, names: str) -> list[str]:
        """Names may hold commas themselves, so the longest that fits is taken. A first word will do if it is unique."""

        def plain(name: str) -> str:
            return ",".join(part.strip() for part in name.casefold().split(","))

        spellings = {plain(name): name for name in self.arms}
        first_words = [name.split()[0] for name in spellings]
        spellings |= {w: name for w, name in zip(first_words, self.arms, strict=False) if first_words.count(w) == 1}
        spellings |= {name: name for name in self.arms}
        parts, chosen = [part.strip() for part in names.split(",")], set()
        while parts:
            for count in range(len(parts), 0, -1):
                typed = ",".join(parts[:count])
                if name := spellings.get(typed) or spellings.get(plain(typed)):
                    break
            else:
                raise UserError(f"there is no arm called {parts[0]!r}; the arms are {'; '.join(self.arms)}")
            chosen.add(name)
            parts = parts[count:]
        return [name for name in self.arms if name in chosen]


def refuse_too_many(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(f"that is {runs:,} runs and the limit is {MAX_RUNS:,}; split the study")


def whole_numbers(values: list[Any], where: str) -> list[int]:
    if not all(re.fullmatch(r"[0-9]+", str(value).strip()) for value in values):
        raise UserError(f"{where} must list whole numbers, not {', '.join(map(str, values))}")
    return [int(value) for value in values]


class TextLoader(yaml.BaseLoader):
    """Every value stays as typed, so that an arm called `off` or `1e-3` keeps its name, and no key comes twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} comes twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def shipped_studies() -> list[str]:
    return sorted(file.parent.name for file in EXPERIMENTS.glob("*/study.yaml"))


def read_study(name_or_path: str) -> Study:
    given = Path(name_or_path)
    candidates = (given, given / "study.yaml", EXPERIMENTS / name_or_path / "study.yaml")
    path = next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise UserError(f"{name_or_path} is not a study file or a shipped study ({', '.join(shipped_studies())})")
    try:
        # Text copied from a web page has no-break spaces, which YAML does not take for white space.
        text = path.read_text("utf-8-sig").replace("\xa0", " ")
        return from_file(path, yaml.load(text, TextLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise UserError(f"{path} is not UTF-8 text; save it as that") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def from_file(path: Path, content: Any) -> Study:
    if not isinstance(content, dict):
        raise UserError("a study file maps keys such as `arms` and `seeds` to their values")
    content = {key.casefold(): value for key, value in content.items() if value != ""}
    if isinstance(content.get("seeds"), str) and "," in content["seeds"]:
        content["seeds"] = content["seeds"].split(",")
    if "base" in content:
        content["base"] = as_overrides(content["base"], "base")
    for key, value in content.items():
        if key not in FILE_KEYS:
            raise UserError(f"there is no key called {key}; the keys are {', '.join(FILE_KEYS)}")
        if not isinstance(value, FILE_KEYS[key]):
            shape = {str: "text", list: "a list in brackets", dict: "a mapping of names to values"}[FILE_KEYS[key]]
            raise UserError(f"{key} must be {shape}")
    named = {name: as_overrides(overrides, name) for name, overrides in content.get("arms", {}).items()}
    if not named and not content.get("grid"):
        raise UserError("a study needs `arms`, a `grid`, or both")
    if any(not name.strip() for name in named):
        raise UserError("every arm needs a name")
    cells, choose = product(content.get("grid", {})), product(content.get("choose", {}))
    keys = [*{key_of(override) for arm in named.values() for override in arm}, *map(key_of, cells[0] + choose[0])]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise UserError(f"{twice[0]} is set by more than one of `arms`, `grid` and `choose`")
    arms = {
        ", ".join(filter(None, [name, *cell])): overrides + cell
        for name, overrides in (named or {"": []}).items()
        for cell in cells
    }
    published = {
        key: value if key == "source" else as_numbers(value, arms)
        for key, value in content.get("published", {}).items()
    }
    return Study(
        name=content.get("name", path.parent.name if path.stem == "study" else path.stem),
        question=content.get("question", ""),
        base=content.get("base", []),
        arms=arms,
        seeds=whole_numbers(content.get("seeds", [1, 2, 3]), "seeds"),
        baseline=content.get("baseline", next(iter(arms))),
        choose=choose,
        axes=content.get("axes", axes_of(arms)),
        published=published,
        folders=[path.parent],
        shipped=path.parent.name if path.parent.parent == EXPERIMENTS else None,
    )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_overrides(value: Any, where: str) -> list[str]:
    """A list of `key=value`, one alone, nothing, or a mapping."""
    if isinstance(value, dict):
        value = [f"{key}={as_text(setting)}" for key, setting in value.items()]
    overrides = ([value] if value else []) if isinstance(value, str) else value
    if not all(isinstance(override, str) for override in overrides):
        raise UserError(f"{where} must list overrides, such as [model.heads=4, norm=pre]")
    return single(overrides)


def as_numbers(by_arm: Any, arms: dict[str, list[str]]) -> dict[str, float]:
    try:
        if unknown := by_arm.keys() - arms.keys():
            raise UserError(f"published names {min(unknown)!r}, which is not an arm")
        return {arm: float(value) for arm, value in by_arm.items()}
    except (AttributeError, TypeError, ValueError):
        raise UserError("published takes a `source`, and `bleu` or `perplexity` as a number for each arm") from None


def product(values_by_key: dict[str, Any]) -> list[list[str]]:
    choices, count = [], 1
    for key, values in values_by_key.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"{key} must list one or more values in brackets")
        choices.append([f"{key}={as_text(value)}" for value in values])
        refuse_too_many(count := count * len(values))
    return [list(cell) for cell in itertools.product(*choices)]


def axes_of(arms: dict[str, list[str]]) -> list[str]:
    """The one or two keys that every arm sets, if the arms set no others."""
    key_sets = [list(map(key_of, overrides)) for overrides in arms.values()]
    return key_sets[0] if len(key_sets[0]) <= 2 and all(set(keys) == set(key_sets[0]) for keys in key_sets) else []


def swept_values(override: Override) -> list[str]:
    if override.value_type == ValueType.GLOB_CHOICE_SWEEP:
        options = sorted(file.stem for file in (CONF / override.key_or_group).glob("*.yaml"))
        return cast(Glob, override.value()).filter(options)
    if not override.is_discrete_sweep():
        raise UserError(f"{override.input_line} is not a finite list; list values, or use range()")
    values = list(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))
    refuse_too_many(len(values))
    return values


def from_command_line(overrides: list[str], multirun: bool) -> Study:
    """`headcount train`: a study whose arms come from Hydra's sweep syntax, named by the settings that differ."""
    parsed = {key_of(override): parse(override) for override in (overrides if multirun else single(overrides))}
    seeds = [Config.seed]
    if seed := parsed.pop("seed", None):
        seeds = whole_numbers(swept_values(seed) if seed.is_sweep_override() else [seed.value()], "seed")
    swept = {one.get_key_element(): swept_values(one) for one in parsed.values() if one.is_sweep_override()}
    base = [str(one.input_line) for one in parsed.values() if not one.is_sweep_override()]
    arms = {", ".join(cell) or "run": cell for cell in product(swept)}
    name = f"multirun-{digest([sorted(base), sorted(swept)])[:6]}" if multirun else "train"
    return Study(name, arms, seeds, next(iter(arms)), base=base, axes=axes_of(arms))
