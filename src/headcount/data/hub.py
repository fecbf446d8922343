"""`data=hub` and `data=wmt14`: a Hugging Face dataset by its id, a copy of its repository, or a saved folder."""

import glob
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from headcount.data.cache import cached, data_folder, file_hash
from headcount.data.config import DataConfig, refuse_if_set
from headcount.data.files import TABLE_READERS, suffix
from headcount.data.records import arrow_rows
from headcount.data.splits import Row, Split, Splits, listed_test_names
from headcount.data.store import BATCH_PAIRS
from headcount.data.text import one_line
from headcount.errors import UserError
from headcount.storage import read_json, write_json

_VALIDATION_NAMES = ("validation", "valid", "val", "dev")


def locate(config: DataConfig) -> Splits:
    if not config.id:
        raise UserError("data=hub needs data.id: a Hugging Face dataset such as wmt/wmt14, or a folder")
    folder = _local_folder(config.id)
    if folder:
        refuse_if_set(config, ["revision"], f"with a local dataset, and {folder} is one")
    place = str(folder or config.id)
    identity = [_folder_hashes(folder) if folder else config.id, config.config, config.revision]

    def write_names(into: Path) -> None:
        with _library(place) as scratch:
            write_json(into / "splits.json", {"names": _split_names(place, config, scratch)})

    # Cached, so that a later run needs neither `datasets` nor the network.
    names = read_json(cached("splits", identity, write_names) / "splits.json")["names"]

    def split(key: str, name: Any) -> Split:
        if name not in names:
            raise UserError(f"{place} has no split called {name}; set data.{key} to one of {', '.join(names)}")
        rows = partial(_rows, place, name, config)
        return Split(f"{place}, split {name}", [identity, name, config.source, config.target], rows)

    train = config.train or "train"
    val = config.val or next((name for name in _VALIDATION_NAMES if name in names and name != train), None)
    tests: dict[str, Split | None]
    if config.test is not None:
        tests = {name: split("test", name) for name in listed_test_names(config.test)}
    else:
        tests = {"test": split("test", "test") if "test" in names and "test" not in (train, val) else None}
    return Splits(split("train", train), split("val", val) if val else None, tests)


def _local_folder(name: str) -> Path | None:
    for folder in (Path(name).expanduser(), data_folder() / name):
        if folder.is_dir():
            return folder.resolve()
    if Path(name).is_file():
        raise UserError(f"data.id={name} is a file; use data=files data.train=FILE")
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise UserError(f"data.id: there is no folder {Path(name).expanduser().absolute()}")
    return None


def _folder_hashes(folder: Path) -> dict[str, str]:
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: file_hash(path) for name, path in paths.items() if "/." not in f"/{name}"}


@contextmanager
def _library(place: str) -> Iterator[str]:
    """Quiets `datasets`, and gives it an empty cache: its own goes by modification time and can return old rows."""
    import datasets

    datasets.logging.set_verbosity(logging.CRITICAL)
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    if Path(place).is_dir():
        datasets.disable_progress_bars()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield scratch
    except UserError:
        raise
    except Exception as error:  # `datasets` reports a wrong id, config or file with a dozen unrelated types.
        advice = "" if Path(place).is_dir() else f". To work offline, copy the dataset to {data_folder() / place}"
        raise UserError(f"cannot load {place}: {one_line(str(error.__cause__ or error))[:400]}{advice}") from None


def _saved(place: str, config: DataConfig) -> Any:
    """The splits of a folder that `save_to_disk` wrote; None for anything else."""
    import datasets

    if not any(Path(place, name).is_file() for name in ("dataset_dict.json", "state.json")):
        return None
    if config.name == "hub":
        refuse_if_set(config, ["config"], f"with a saved dataset, and {place} is one")
    saved = datasets.load_from_disk(place)
    return saved if isinstance(saved, dict) else {"train": saved}


def _builder(place: str, config: DataConfig, scratch: str) -> Any:
    import datasets

    if glob.escape(place) != place and Path(place).is_dir():
        # The library would read the folder's name as a pattern.
        place = shutil.copytree(place, f"{scratch}/links", copy_function=os.symlink)
    return datasets.load_dataset_builder(place, config.config, revision=config.revision, cache_dir=scratch)


def _split_names(place: str, config: DataConfig, scratch: str) -> list[str]:
    return [str(name) for name in _saved(place, config) or _builder(place, config, scratch).config.data_files]


def _rows(place: str, name: str, config: DataConfig) -> Iterator[Row]:
    import datasets

    with _library(place) as scratch:
        if saved := _saved(place, config):
            dataset = saved[name]
        else:
            builder = _builder(place, config, scratch)
            files = list(builder.config.data_files[name])
            # The library's own readers turn `None`, `007` and dates into values. A `.json` may be any layout.
            if all(suffix(file) in TABLE_READERS.keys() - {".json"} for file in files):
                for file, path in zip(files, datasets.DownloadManager().download(files), strict=True):
                    yield from TABLE_READERS[suffix(file)](Path(path), config)
                return
            builder.download_and_prepare()
            dataset = builder.as_dataset(name)
        yield from arrow_rows(dataset.with_format("arrow").iter(BATCH_PAIRS), f"{place}, split {name}", config)
