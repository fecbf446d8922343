"""Each head's attention over one sentence and its translation."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from rich.cells import cell_len
from torch import Tensor

from headcount.data.tokenizer import BOS, EOS, Tokenizer
from headcount.model.rows import Rows
from headcount.observation import Seen, list_heads, probing
from headcount.translator import Translator

EXPLANATIONS = {
    "encoder": "Each row is a source piece, and shows the source pieces that it reads.",
    "decoder": "Each row is a target piece, and shows what it reads while the next is predicted.",
    "cross": "Each row is the target piece being predicted, and shows the source pieces read for it.",
}


class SiteMaps(NamedTuple):
    queries: list[str]
    keys: list[str]
    layers: dict[int, list[np.ndarray]]  # each head's [queries, keys]; NaN where a key is hidden


@torch.no_grad()
def attention_maps(translator: Translator, source_ids: list[int], target_ids: list[int]) -> dict[str, SiteMaps]:
    model = translator.model.eval()
    source, inputs, outputs = [*source_ids, EOS], [BOS, *target_ids], [*target_ids, EOS]
    sides = {"encoder": (source, source), "decoder": (inputs, inputs), "cross": (outputs, source)}
    by_head: dict[int, np.ndarray] = {}

    def visit(seen: Seen, _: Tensor) -> None:
        # Weights are placed by position, because a windowed layer may have cut the sentence into blocks.
        context, weights_BHLS = seen.context, seen.weights()
        row, query, key = (context.visible_BLS & context.queries.real_BL[..., None]).nonzero(as_tuple=True)
        maps_LSH = weights_BHLS.new_full((*map(len, sides[seen.layer.site]), weights_BHLS.size(1)), torch.nan)
        places = context.queries.positions_BL[row, query], context.keys.positions_BL[row, key]
        maps_LSH[places] = weights_BHLS[row, :, query, key]
        by_head.update(enumerate(maps_LSH.permute(2, 0, 1).cpu().numpy(), seen.layer.heads.start))

    with probing(model, visit):
        model(Rows.padded([source], model.device), Rows.padded([inputs], model.device))
    sites: dict[str, SiteMaps] = {}
    for index, (site, layer, _) in enumerate(list_heads(model)):
        if site not in sites:
            queries, keys = (labels(translator.tokenizer, ids) for ids in sides[site])
            sites[site] = SiteMaps(queries, keys, {})
        sites[site].layers.setdefault(layer, []).append(by_head[index])
    return sites


def labels(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    """`-ing` goes on with a word, and `猫 1/3` is a byte of a character that is not in the vocabulary."""
    found: list[str] = []
    for in_bytes, run in groupby(tokenizer.pieces(ids), lambda piece: len(piece) == 6 and piece.startswith("<0x")):
        if not in_bytes:
            for piece in run:
                # Chinese has no spaces, so there nearly every piece would get the hyphen.
                joined = found and found[-1][-1].isalpha() and piece[0].isalpha() and cell_len(piece[0]) == 1
                found.append("-" + piece if joined else piece.removeprefix("▁").replace("▁", "␣") or "␣")
            continue
        for character in bytes(int(piece[3:5], 16) for piece in run).decode(errors="surrogateescape"):
            spelt = character.encode(errors="surrogateescape")
            if not character.isprintable():
                found += [f"<0x{byte:02X}>" for byte in spelt]
            else:
                found += [character + f" {part + 1}/{len(spelt)}" * (len(spelt) > 1) for part in range(len(spelt))]
    return found
