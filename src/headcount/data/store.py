"""Training pairs as text, in a memory-mapped `datasets` table: read once, then split, sampled and tokenised."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from headcount.data.splits import Split
from headcount.errors import UserError
from headcount.storage import write_json

BATCH_PAIRS = 10_000


def write_pairs(split: Split, folder: Path) -> None:
    """Store the pairs that have text on both sides, with a hash that does not depend on the file format."""
    from datasets import Features, Value
    from datasets.arrow_writer import ArrowWriter

    rows, content, pairs, blank = iter(split.rows()), hashlib.sha256(), 0, 0
    features = Features({"source": Value("string"), "target": Value("string")})
    with ArrowWriter(features=features, path=str(folder / "pairs.arrow")) as writer:
        while batch := list(islice(rows, BATCH_PAIRS)):
            kept = [row for row in batch if row[1] and row[2]]
            pairs, blank = pairs + len(kept), blank + len(batch) - len(kept)
            content.update("".join(f"{source}\n{target}\n" for _, source, target in kept).encode())
            writer.write_batch({"source": [row[1] for row in kept], "target": [row[2] for row in kept]})
        writer.finalize()
    if not pairs:
        raise UserError(f"there is no pair with text on both sides in {split.origin}")
    write_json(folder / "pairs.json", {"hash": content.hexdigest(), "pairs": pairs, "blank": blank})


class StoredPairs:
    def __init__(self, folder: Path) -> None:
        from datasets import Dataset

        self._file = str(folder / "pairs.arrow")
        self._table = Dataset.from_file(self._file).data

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, index: int) -> tuple[str, str]:
        row = self._table.fast_slice(index, 1).to_pylist()[0]
        return row["source"], row["target"]

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[list[str], list[str]]]:
        """The sources and targets of the pairs where `wanted` is true, in order."""
        import pyarrow

        # Read, not mapped: a pass over the map would leave the whole corpus resident.
        with pyarrow.OSFile(self._file) as file:
            start = 0
            for batch in pyarrow.ipc.open_stream(file):
                kept = batch.filter(wanted[start : start + len(batch)])
                start += len(batch)
                yield kept["source"].to_pylist(), kept["target"].to_pylist()
