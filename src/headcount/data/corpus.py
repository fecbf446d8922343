"""A prepared corpus: memory-mapped training ids, and evaluation sets as text."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from headcount.data.tokenizer import Tokenizer
from headcount.errors import UserError
from headcount.storage import digest, read_json

TOKENIZER_FILE = "tokenizer.model"


@dataclass(frozen=True, eq=False)
class Ragged:
    """Sentences end to end: sentence `i` is `ids[offsets[i]:offsets[i + 1]]`, without BOS or EOS."""

    ids: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lists(cls, sentences: list[list[int]]) -> "Ragged":
        offsets = np.cumsum([0, *map(len, sentences)], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(sentences), np.int32, offsets[-1]), offsets)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        return self.ids[self.offsets[index] : self.offsets[index + 1]]


@dataclass(frozen=True)
class TrainSet:
    source: Ragged
    target: Ragged

    def __len__(self) -> int:
        return len(self.source)


@dataclass(frozen=True)
class EvalSet:
    name: str
    sources: list[str]
    references: list[str]

    @property
    def fingerprint(self) -> str:
        return digest([self.sources, self.references])

    def __len__(self) -> int:
        return len(self.sources)


def id_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 2**16 else "<i4"


class Corpus:
    """Reads only the cache, never the files that the corpus came from."""

    def __init__(self, folder: Path) -> None:
        record = read_json(folder / "corpus.json")
        self.folder = folder
        self.summary: dict[str, Any] = record["summary"]
        self.fingerprint: str = self.summary["fingerprint"]
        self.bleu_tokenize: str = self.summary["bleu_tokenize"]
        self.val = EvalSet(**record["val"])
        self.tests = {test["name"]: EvalSet(**test) for test in record["tests"]}
        self.long = EvalSet(**record["long"]) if record["long"] else None
        # Corpora that differ only in their test sets share one folder of tokens.
        self._tokens = (folder / record["tokens"]).resolve()
        self.tokenizer_file = self._tokens / TOKENIZER_FILE
        self.train = TrainSet(self._map("source"), self._map("target"))

    @classmethod
    def open(cls, folder: Path | str) -> "Corpus":
        return cls(Path(folder))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer_file)

    def _map(self, side: str) -> Ragged:
        try:
            offsets = np.load(self._tokens / f"{side}.offsets.npy", mmap_mode="r")
            dtype = id_type(self.summary["vocab_size"])
            return Ragged(np.memmap(self._tokens / f"{side}.ids", dtype, mode="r", shape=int(offsets[-1])), offsets)
        except (ValueError, EOFError, FileNotFoundError):
            raise UserError(f"{self._tokens} is damaged; delete it and run the command again") from None

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process maps the same files. It is not sent a copy.
        return Corpus, (self.folder,)
