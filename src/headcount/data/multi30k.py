"""Multi30k task 1 (Elliott et al. 2016). Its licence is for research and education, so it is fetched, not bundled."""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path

from headcount.data.cache import data_folder, file_hash
from headcount.data.config import DataConfig
from headcount.data.splits import Split, Splits, listed_test_names
from headcount.data.text import aligned_lines
from headcount.errors import UserError
from headcount.storage import write_bytes

URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/"
CHECKSUMS = {
    name: checksum
    for checksum, name in map(str.split, Path(__file__).with_suffix(".sha256").read_text("ascii").splitlines())
}
LANGUAGES = ("en", "de", "fr", "cs")
# The first is the default.
TEST_SETS = {
    "test2016": "test_2016_flickr",
    "test2017": "test_2017_flickr",
    "mscoco": "test_2017_mscoco",
    "test2018": "test_2018_flickr",
}


def locate(config: DataConfig) -> Splits:
    languages = (config.source, config.target)
    for key, language in zip(("source", "target"), languages, strict=True):
        if language not in LANGUAGES:
            raise UserError(f"data.{key}={language} is not in Multi30k; choose from {', '.join(LANGUAGES)}")
    pattern = "tok/{}.lc.norm.tok.{}" if config.name == "multi30k_tok" else "raw/{}.{}.gz"

    def files(stem: str) -> list[str]:
        return [pattern.format(stem, language) for language in languages]

    available = [name for name, stem in TEST_SETS.items() if set(files(stem)) <= CHECKSUMS.keys()]
    tests = available[:1] if config.test is None else listed_test_names(config.test)
    for name in tests:
        if name not in available:
            raise UserError(
                f"Multi30k has no test set {name} for {'-'.join(languages)}; choose from {', '.join(available)}"
            )
    return Splits(
        _split(files("train")), _split(files("val")), {name: _split(files(TEST_SETS[name])) for name in tests}
    )


def _split(names: list[str]) -> Split:
    source, target = map(_fetch, names)
    rows = partial(aligned_lines, source, target, "utf-8", "data.encoding")
    return Split(f"{source} and {target}", [CHECKSUMS[name] for name in names], rows)


def _fetch(name: str) -> Path:
    path = data_folder() / "multi30k" / name
    if not path.exists():
        _download(name, path)
    elif file_hash(path) != CHECKSUMS[name]:
        raise UserError(f"{path} does not match Multi30k's checksum; delete it to fetch it again, or use data=files")
    return path


def _download(name: str, path: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    print(f"Downloading Multi30k's {name} (for non-commercial research and education)", file=sys.stderr)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            write_bytes(path, Path(pooch.retrieve(URL + name, CHECKSUMS[name], path=scratch)).read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot download {URL}{name} to {path.parent}: {_root_cause(error)}. To work offline, copy data/task1 of "
            "github.com/multi30k/dataset to $HEADCOUNT_DATA/multi30k, or use data=grammar"
        ) from None


def _root_cause(error: BaseException) -> str:
    if "does not match the known hash" in str(error):
        return "what arrived does not match its checksum"
    while cause := error.__cause__ or error.__context__:
        error = cause
    return " ".join(str(error).split())
