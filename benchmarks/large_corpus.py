"""Time and peak memory of preparing a corpus as large as WMT14.

    python benchmarks/large_corpus.py FOLDER --pairs 4500000

Writes train.en and train.de in FOLDER/PAIRS unless they exist, prepares them into an empty cache there with
37,000 pieces, and then prepares them again, which is what every later run does. Each is a process of its own.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from commands import show_cost

WORDS_A_SENTENCE = 25
BATCH = 20_000
# Onsets, vowels, codas, and the number of words. German has more words than English, and longer ones.
LANGUAGES = {
    "en": ("b c d f g h l m n p r s t w th st pr ch sh tr", "a e i o u ea ou y", "n r s t d l ng", 1_000_000),
    "de": ("b d f g h k l m n r s t w z sch st pf br gr v", "a e i o u ei ä ü au", "n r s t ch ng ß", 2_000_000),
}
PREPARE = """
import json, sys
from headcount.data.prepare import prepare
corpus = prepare(json.loads(sys.argv[1]))
sides = corpus.train.source, corpus.train.target
print(f"  {len(corpus.train):,} pairs of", *(f"{side.lengths.mean():.1f}" for side in sides), "pieces")
"""


def zipf(count: int, exponent: float) -> np.ndarray:
    weights = (np.arange(count) + 2.7) ** -exponent
    return weights / weights.sum()


def lexicon(language: str, rng: np.random.Generator) -> np.ndarray:
    """Words in order of frequency. Rarer ones are longer, and some are capitalised or carry punctuation."""
    onsets, vowels, codas, count = LANGUAGES[language]
    syllables = [a + b + c for a in onsets.split() for b in vowels.split() for c in ["", *codas.split()]]
    rng.shuffle(syllables)
    parts = rng.choice(np.array(syllables, object), (count, 5), p=zipf(len(syllables), 1.0))
    lengths = np.clip(np.log10(np.arange(count) + 1) * rng.uniform(0.35, 0.75, count) + 0.5, 1, 5).astype(int)
    words = ["".join(row[:length]) for row, length in zip(parts, lengths, strict=True)]
    for index in np.flatnonzero(rng.random(count) < 0.2):
        words[index] = words[index].capitalize()
    for index in np.flatnonzero(rng.random(count) < 0.08):
        words[index] += ","
    return np.array(words, object)


def write_side(path: Path, language: str, lengths: np.ndarray, rng: np.random.Generator) -> None:
    words = lexicon(language, rng)
    cumulative = zipf(len(words), 1.15).cumsum()
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        for start in range(0, len(lengths), BATCH):
            ends = lengths[start : start + BATCH].cumsum()
            text = words[np.searchsorted(cumulative, rng.random(ends[-1]) * cumulative[-1])]
            file.writelines(" ".join(sentence) + ".\n" for sentence in np.split(text, ends[:-1]))
    partial.rename(path)


def write_corpus(folder: Path, pairs: int) -> None:
    rng = np.random.default_rng(0)
    typical = rng.gamma(3, WORDS_A_SENTENCE / 3, pairs)
    for language in LANGUAGES:
        lengths = np.maximum(1, np.rint(typical * rng.uniform(0.85, 1.15, pairs))).astype(int)
        write_side(folder / f"train.{language}", language, lengths, rng)


def measure(label: str, config: dict, cache: Path) -> None:
    command = [sys.executable, "-c", PREPARE, json.dumps(config)]
    show_cost(label, command, env=os.environ | {"HEADCOUNT_CACHE": str(cache)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=4_500_000)
    parser.add_argument("--only-write", action="store_true", help="write the text files and stop")
    args = parser.parse_args()
    folder = args.folder / str(args.pairs)
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"train.{language}" for language in LANGUAGES]
    if args.only_write:
        return write_corpus(folder, args.pairs)
    if not all(path.exists() for path in files):
        # In another process, because a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, *sys.argv, "--only-write"], check=True)
    print(f"{sum(path.stat().st_size for path in files) / 1e6:,.0f} MB of text", flush=True)
    config = {"name": "files", "source": "en", "target": "de", "train": list(map(str, files)), "vocab_size": 37_000}
    shutil.rmtree(folder / "cache", ignore_errors=True)
    for label in ("first run", "later run"):
        measure(label, config, folder / "cache")


if __name__ == "__main__":
    main()
