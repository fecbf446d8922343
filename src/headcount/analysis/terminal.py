"""The heads and the pruning curve as tables."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from headcount.analysis.importance import BY_IMPORTANCE


def show(title: str, columns: dict[str, list[str]], words: tuple[str, ...] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in columns:
        table.add_column(heading, justify="left" if heading in words else "right")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    console = Console(width=200, highlight=False, markup=False)  # a narrow terminal wraps rows, and cuts no number
    console.print(title, style="italic")
    console.print(table)
    console.print()


def show_heads(heads: pd.DataFrame, sentences: int) -> None:
    columns = {name.capitalize(): [str(value) for value in heads[name]] for name in ("site", "layer", "head")}
    for name in ("importance", "confidence", "entropy"):
        columns[name.capitalize()] = [f"{value:.2f}" for value in heads[name]]
    offsets = zip(heads["offset"], heads["offset_share"], strict=True)
    columns["Offset"] = [f"{signed(offset)} {share:4.0%}" for offset, share in offsets]
    columns["Looks at"] = list(heads["role"])
    show(f"{len(heads)} heads over {sentences:,} sentences", columns, words=("Site", "Looks at"))


def show_pruning(pruning: pd.DataFrame, beam: int) -> None:
    ranked = pruning[pruning["order"] == BY_IMPORTANCE]
    shuffled = pruning[pruning["order"] != BY_IMPORTANCE].groupby("pruned")["bleu"]
    columns = {
        "Heads pruned": [f"{row.pruned} {row.pruned / row.heads:4.0%}" for row in ranked.itertuples()],
        "By importance": [f"{bleu:.2f}" for bleu in ranked["bleu"]],
    }
    if len(shuffled):
        columns["At random"] = [f"{bleu:.2f}" for bleu in shuffled.mean()]
        columns["Range"] = [f"{bleu.min():.2f} to {bleu.max():.2f}" for _, bleu in shuffled]
    show(f"BLEU after pruning, beam {beam}", columns)


def signed(offset: int) -> str:
    return f"{offset:+}" if offset else "0"
