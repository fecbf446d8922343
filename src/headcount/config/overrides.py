"""Hydra overrides as people type them."""

from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from headcount.errors import UserError


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").strip()


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse(override: str) -> Override:
    """Hydra's grammar has no unquoted `=`, bracket or non-ASCII letter, though paths do, so those get their quotes."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if not equals and not key.startswith("~"):
        raise UserError(f"{override} is not an override; write KEY=VALUE, such as model.heads=8")
    attempts = [key + equals + value]
    if value.startswith("[") and value.endswith("]"):
        attempts.append(f"{key}=[{','.join(quote(item.strip()) for item in value[1:-1].split(','))}]")
    elif "," not in value:
        attempts.append(f"{key}={quote(value)}")
    for attempt in attempts:
        try:
            return OverridesParser.create().parse_override(attempt)
        except HydraException:
            continue
    raise UserError(f'cannot read {override}; if the value is one piece of text, write "{key}={quote(value)}"')


def single(overrides: Iterable[str]) -> list[str]:
    """The overrides in a form that Hydra accepts. Of several for one key, the last wins."""
    latest: dict[str, str] = {}
    for override in overrides:
        parsed = parse(override)
        key, _, value = override.partition("=")
        if parsed.is_sweep_override():
            raise UserError(
                f"{override} lists several values; sweep them with `headcount train -m`, "
                f'or write "{key}={quote(value)}" if the comma is part of the value'
            )
        latest.pop(key_of(override), None)
        latest[key_of(override)] = str(parsed.input_line)
    return list(latest.values())
