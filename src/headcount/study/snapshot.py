"""A copy of this package for workers to import, so that editing it does not change a study that is under way."""

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

from headcount.data.cache import cache_folder
from headcount.identity import PACKAGE
from headcount.locations import CONF
from headcount.storage import digest


@cache
def snapshot(home: Path) -> Path:
    """Laid out like a wheel, and named by its content."""
    places = {Path("conf", file.relative_to(CONF)): file for file in CONF.rglob("*.yaml")}
    places |= {file.relative_to(PACKAGE): file for file in PACKAGE.rglob("[!.]*.py")}
    contents = {place: file.read_bytes() for place, file in places.items()}
    folder = home / digest({str(place): hashlib.sha256(content).hexdigest() for place, content in contents.items()})
    if not folder.is_dir():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            for place, content in contents.items():
                copy = Path(scratch, "whole", PACKAGE.name, place)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
            try:
                Path(scratch, "whole").rename(folder)
            except OSError:
                if not folder.is_dir():  # or else another launch got there first
                    raise
    return folder


def python_path() -> str:
    return os.pathsep.join(filter(None, [str(snapshot(cache_folder() / "code")), os.environ.get("PYTHONPATH")]))
