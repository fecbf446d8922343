"""The compact form of a study that is committed under experiments/: no corpus text, no weights and no paths."""

import io
import lzma
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from headcount.errors import UserError
from headcount.report.records import Arm, Evaluation, Run, Study
from headcount.storage import read_json, write_bytes, write_json

RESULTS = "results"
_RECORD, _ARRAYS = "study.json", "arrays.npz.xz"
_LOCAL_SETTINGS = ("out", "wandb", "launcher")  # They name folders and accounts, and change no result.
# Counts of neighbouring n-gram orders, this many columns apart, are nearly equal: their differences compress well.
_ORDER_STRIDE = {"bleu": 1, "chrf": 3}
# The folders of a path that starts at the root, at home or above here. Inside quotes it may hold spaces.
_START = r"(?:~|\.\.)?/(?=\S)"
_FOLDERS = re.compile(rf"""(?:^|(?<=['"])){_START}(?:[^/'",]*/)*|(?<=[\s=\[,(]){_START}(?:[^/\s'",]*/)*""")


def has_results(folder: Path) -> bool:
    return (folder / RESULTS / _RECORD).is_file()


def write(study: Study, folder: Path) -> None:
    record = asdict(replace(study, shipped=None, command=re.sub(r""" ('out=[^']*'|out=\S+)""", "", study.command)))
    arrays: dict[str, Any] = {}
    for number, arm in enumerate(record["arms"]):
        for run in arm["runs"]:
            prefix = f"{number}/{run['seed']}"
            arrays |= {f"{prefix}/{key}": curve for key, curve in run["curves"].items()}
            run["curves"] = list(run["curves"])
            for key in _LOCAL_SETTINGS:
                run["setup"].get("config", {}).pop(key, None)
            if run["status"] != "diverged":
                run["cause"] = ""  # An exception's message may quote the corpus.
            for name, evaluation in run["evaluations"].items():
                arrays |= {
                    f"{prefix}/{name}/{key}": _pack(key, array) for key, array in evaluation["statistics"].items()
                }
                run["evaluations"][name] = {
                    "scores": evaluation["scores"],
                    "statistics": list(evaluation["statistics"]),
                }
    record = _without_folders(record)
    if len({arm["name"] for arm in record["arms"]}) < len(study.arms):
        raise UserError(
            "some arms are told apart only by folder names, which are not exported; name them in a study file"
        )
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    # Compressed as a whole, because every run repeats the references' counts.
    write_bytes(folder / RESULTS / _ARRAYS, lzma.compress(archive.getvalue()))
    write_json(folder / RESULTS / _RECORD, record)


def read(folder: Path) -> Study:
    record = read_json(folder / RESULTS / _RECORD)
    del record["format"]
    try:
        arrays = np.load(io.BytesIO(lzma.decompress((folder / RESULTS / _ARRAYS).read_bytes())))
    except lzma.LZMAError:
        raise UserError(f"{folder / RESULTS / _ARRAYS} is damaged; restore it or export the study again") from None

    def run(prefix: str, stored: dict[str, Any]) -> Run:
        curves = {key: arrays[f"{prefix}/{key}"] for key in stored["curves"]}
        evaluations = {
            name: Evaluation(
                each["scores"], {key: _unpack(key, arrays[f"{prefix}/{name}/{key}"]) for key in each["statistics"]}
            )
            for name, each in stored["evaluations"].items()
        }
        return Run(**{**stored, "curves": curves, "evaluations": evaluations})

    arms = [
        Arm(**{**arm, "runs": [run(f"{number}/{stored['seed']}", stored) for stored in arm["runs"]]})
        for number, arm in enumerate(record["arms"])
    ]
    return Study(**{**record, "arms": arms})


def _pack(key: str, array: np.ndarray) -> np.ndarray:
    if key not in _ORDER_STRIDE:
        return array
    orders = array.astype(np.int32).reshape(len(array), -1, _ORDER_STRIDE[key])
    steps = np.diff(orders, axis=1, prepend=0).reshape(array.shape)
    return np.ascontiguousarray(steps.T, dtype=np.min_scalar_type(-1 - int(np.abs(steps).max())))


def _unpack(key: str, array: np.ndarray) -> np.ndarray:
    if key not in _ORDER_STRIDE:
        return array
    return array.T.reshape(array.shape[1], -1, _ORDER_STRIDE[key]).cumsum(axis=1).reshape(array.shape[::-1])


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value
