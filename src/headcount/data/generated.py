"""`grammar`, `copy` and `reverse`: seeded corpora in which no sentence occurs twice."""

import random
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from headcount.data.cache import GENERATORS, file_hash
from headcount.data.config import CORPORA, DataConfig
from headcount.data.grammar import Grammar, Pair, pronounceable
from headcount.data.splits import Row, Split, Splits
from headcount.errors import UserError

LONG_PAIRS = 200
# Draws in a row that may be repeats or of the wrong length.
_PATIENCE = 5000


def generate(config: DataConfig) -> dict[str, list[Pair]]:
    """The `train`, `val`, `test` and `long` pairs, each with its word alignment."""
    rng = random.Random(config.seed)
    sentence = Grammar(config, rng).sentence if config.name == "grammar" else _symbol_task(config, rng)
    seen: set[str] = set()

    def fresh(shortest: int, longest: int, at_least: int) -> Pair:
        for _ in range(_PATIENCE):
            pair = sentence(at_least)
            if shortest <= len(pair.source) <= longest and (text := " ".join(pair.source)) not in seen:
                seen.add(text)
                return pair
        raise UserError(
            f"data={config.name} has too few different sentences of {shortest} to {longest} words; "
            "widen data.min_length and data.max_length, raise data.words or lower data.train_pairs"
        )

    # Test sets come last, so that their size changes neither training nor validation.
    counts = {"train": config.train_pairs, "val": config.val_pairs, "test": config.test_pairs}
    sets = {name: [fresh(config.min_length, config.max_length, 0) for _ in range(n)] for name, n in counts.items()}
    shortest = config.max_length * 3 // 2 + 1
    sets["long"] = [fresh(shortest, 2 * shortest, shortest) for _ in range(LONG_PAIRS)]
    return sets


def _symbol_task(config: DataConfig, rng: random.Random) -> Callable[[int], Pair]:
    symbols = pronounceable(rng)[: config.words]

    def sentence(at_least: int) -> Pair:
        length = rng.randint(at_least, at_least * 4 // 3) if at_least else rng.randint(*lengths)
        source = rng.choices(symbols, k=length)
        alignment = list(range(length))[:: -1 if config.name == "reverse" else 1]
        return Pair(source, [source[position] for position in alignment], alignment)

    lengths = config.min_length, config.max_length
    return sentence


def locate(config: DataConfig) -> Splits:
    sets = cache(partial(generate, config))
    settings = {key: getattr(config, key) for key in CORPORA[config.name][1]}
    code = [file_hash(Path(__file__).with_name(name)) for name in GENERATORS]

    def rows(name: str) -> list[Row]:
        return [(number, " ".join(pair.source), " ".join(pair.target)) for number, pair in enumerate(sets()[name], 1)]

    def split(name: str) -> Split:
        return Split(f"{config.name}'s {name} set", [config.name, name, settings, code], partial(rows, name))

    return Splits(split("train"), split("val"), {"test": split("test")}, split("long"))
