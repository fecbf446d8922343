"""Where the shipped configs and experiments are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds both folders inside the package. In a checkout they are at the top.
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]

CONF = _ROOT / "conf"
EXPERIMENTS = _ROOT / "experiments"
