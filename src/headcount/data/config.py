"""The settings under `data`, and which corpus reads which."""

from dataclasses import asdict, dataclass
from typing import Any

from headcount.errors import UserError
from headcount.limits import MAX_TRAIN_PIECES


@dataclass
class DataConfig:
    name: str = "grammar"
    # An upper bound: a small corpus gets fewer pieces.
    vocab_size: int = 8000
    # sacreBLEU's tokenizer. Unset, it follows the target language.
    bleu_tokenize: str | None = None
    # Generates a corpus or splits off held-out sets. Independent of the run's seed.
    seed: int = 0

    # Languages or column names.
    source: str = "source"
    target: str = "target"
    # Files for `files`, split names for `hub`, test set names for Multi30k. `test` may hold several.
    train: Any = None
    val: Any = None
    test: Any = None
    # Pairs in each set that is split off. Unset, it follows the size of the corpus.
    held_out: int | None = None

    encoding: str = "utf-8"
    # Source and target column of a table without a header, counted from 1.
    columns: list[int] | None = None
    # Whether quotes in a table enclose cells or are text. Unset, the file decides.
    quoted: bool | None = None

    # A Hugging Face dataset, or a folder that holds one.
    id: str | None = None
    config: str | None = None
    revision: str | None = None

    train_pairs: int = 20_000
    val_pairs: int = 300
    test_pairs: int = 500
    # Source sentence lengths, in words.
    min_length: int = 9
    max_length: int = 20
    # Content words of `grammar`; symbols of `copy` and `reverse`.
    words: int = 60
    # Noun classes that determiners and adjectives agree with in the target language.
    genders: int = 2
    # How deep clauses nest, and the chance of one wherever one may stand.
    depth: int = 2
    nesting: float = 0.25
    # The chance of each further adjective, and of an adverb.
    modifiers: float = 0.4


_GENERATED = ("seed", "train_pairs", "val_pairs", "test_pairs", "min_length", "max_length", "words")
_SPLITS = ("source", "target", "train", "val", "test", "seed", "held_out")
_HUB = (*_SPLITS, "id", "config", "revision")
_EVERY_CORPUS = ("name", "vocab_size", "bleu_tokenize")

# For each corpus: the module whose `locate` finds it, and the keys that it reads.
CORPORA = {
    "grammar": ("generated", (*_GENERATED, "genders", "depth", "nesting", "modifiers")),
    "copy": ("generated", _GENERATED),
    "reverse": ("generated", _GENERATED),
    "multi30k": ("multi30k", ("source", "target", "test")),
    "multi30k_tok": ("multi30k", ("source", "target", "test")),
    "files": ("files", (*_SPLITS, "encoding", "columns", "quoted")),
    "hub": ("hub", _HUB),
    "wmt14": ("hub", _HUB),
}

_RANGES = {
    "vocab_size": (300, 1_000_000),
    "seed": (0, 2**32 - 1),
    "held_out": (1, 100_000),
    "train_pairs": (1, 2_000_000),
    "val_pairs": (1, 100_000),
    "test_pairs": (1, 100_000),
    "min_length": (1, MAX_TRAIN_PIECES),
    "max_length": (1, MAX_TRAIN_PIECES),
    "words": (2, 1000),
    "genders": (1, 5),
    "depth": (0, 6),
    "nesting": (0, 0.9),
    "modifiers": (0, 0.9),
}


def checked(values: dict[str, Any]) -> DataConfig:
    """The config, once nothing in it is out of range or would be ignored."""
    config = DataConfig(**values)
    if config.name not in CORPORA:
        raise UserError(f"data.name={config.name} is not a corpus; choose from {', '.join(CORPORA)}")
    keys = (*CORPORA[config.name][1], *_EVERY_CORPUS)
    ignored = [key for key in asdict(config) if key not in keys]
    refuse_if_set(config, ignored, f"with data={config.name}, which takes {', '.join(sorted(set(keys) - {'name'}))}")
    for key, (low, high) in _RANGES.items():
        value = getattr(config, key)
        if value is not None and not low <= value <= high:
            raise UserError(f"data.{key}={value} is out of range; choose from {low} to {high}")
    if config.min_length > config.max_length:
        raise UserError(f"data.min_length={config.min_length} is above data.max_length={config.max_length}")
    if config.source.casefold() == config.target.casefold():
        raise UserError(f"data.source and data.target are both {config.source}; name two languages or columns")
    return config


def refuse_if_set(config: DataConfig, keys: list[str], circumstance: str) -> None:
    for key in keys:
        if getattr(config, key) != getattr(DataConfig, key):
            raise UserError(f"data.{key} does nothing {circumstance}")
