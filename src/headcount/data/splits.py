"""What a corpus module hands to preparation: sets of pairs that can be recognised without being read."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from headcount.errors import UserError

# The line or row number, the source and the target.
Row = tuple[int, str, str]


@dataclass(frozen=True)
class Split:
    # What messages call it.
    origin: str
    # JSON that changes whenever the rows do.
    identity: Any
    rows: Callable[[], Iterable[Row]]


@dataclass(frozen=True)
class Splits:
    """A validation or test set that is None is split off from the training pairs."""

    train: Split
    val: Split | None
    tests: dict[str, Split | None]
    long: Split | None = None


def check_test_names(names: list[str]) -> None:
    if not names:
        raise UserError("data.test is empty; name a test set or leave it unset")
    for name in names:
        if name in ("train", "val", "long") or names.count(name) > 1:
            raise UserError(
                f"data.test cannot have a set called {name}, as another set has that name; use {{NAME:FILES}}"
            )
        if not re.fullmatch(r"[^/\\\x00-\x1f]+", name):
            raise UserError(f"data.test cannot have a set called {name!r}; choose a name without slashes")


def listed_test_names(value: Any) -> list[str]:
    """`data.test` where it holds one name or a list of names."""
    names = [str(name) for name in (value if isinstance(value, list) else [value])]
    check_test_names(names)
    return names
