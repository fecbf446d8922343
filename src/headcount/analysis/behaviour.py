"""Where each head looks while the model reads the reference translations (Voita et al. 2019)."""

from typing import NamedTuple

import torch
from torch import Tensor

from headcount.data.corpus import EvalSet
from headcount.data.tokenizer import BOS, EOS
from headcount.evaluation import scoring_batches
from headcount.limits import MAX_POSITIONS
from headcount.observation import Seen, entropy, list_heads, probing
from headcount.translator import Translator

ALWAYS, MOSTLY = 0.9, 0.5
OFFSET_NAMES = {-1: "previous token", 0: "same position", 1: "next token"}


class Behaviour(NamedTuple):
    confidence: float  # the mean top weight, the end token aside
    entropy: float
    offset: int  # of the top key from the query, most often
    offset_share: float  # of the queries that have a word there
    mirror_offset: int | None  # the same from the query's mirror image in the source; None in the decoder
    mirror_share: float | None
    boundary_share: float  # of the queries whose top key is the start or end token

    def role(self, site: str) -> str:
        """The commonest habit, if it holds at least half of the time."""
        habits = {
            OFFSET_NAMES.get(self.offset, f"offset {self.offset:+}"): self.offset_share,
            "reversing": (self.mirror_share or 0.0) * (self.mirror_offset in (-1, 0, 1)),
            "start token" if site == "decoder" else "end token": self.boundary_share,
        }
        name = max(habits, key=habits.__getitem__)
        return name if habits[name] >= ALWAYS else f"mostly {name}" if habits[name] >= MOSTLY else ""


class Offsets:
    """For each head, how often each offset had the top weight and how often it could have."""

    def __init__(self, heads: int, device: torch.device) -> None:
        self.chosen, self.offered = torch.zeros(2, heads, 2 * MAX_POSITIONS, dtype=torch.int64, device=device)

    def count(self, heads: slice, offsets_TS: Tensor, counted_TS: Tensor, top_TH: Tensor) -> None:
        bins_TS = offsets_TS + MAX_POSITIONS
        self.chosen[heads].scatter_add_(1, bins_TS.gather(1, top_TH).T, counted_TS.gather(1, top_TH).T.long())
        self.offered[heads] += torch.bincount(bins_TS[counted_TS], minlength=2 * MAX_POSITIONS)

    def commonest(self, head: int) -> tuple[int, float]:
        times, index = map(int, self.chosen[head].max(0))
        return (index - MAX_POSITIONS, times / int(self.offered[head, index])) if times else (0, 0.0)


@torch.no_grad()
def behaviours(translator: Translator, pairs: EvalSet) -> list[Behaviour]:
    model = translator.model.eval()
    heads, device = list_heads(model), model.device
    last_N = torch.tensor([len(ids) - 1 for ids in translator.encode(pairs.sources)], device=device)
    totals_A4 = torch.zeros(len(heads), 4, dtype=torch.float64, device=device)
    straight, mirrored = Offsets(len(heads), device), Offsets(len(heads), device)

    def visit(seen: Seen, _: Tensor) -> None:
        context, own = seen.context, seen.layer.heads
        queries, keys, real_BL = context.queries, context.keys, context.queries.real_BL
        weights_THS = seen.weights().transpose(1, 2)[real_BL]
        ids_TS, top_TH = keys.ids_BL[real_BL.nonzero()[:, 0]], weights_THS.argmax(-1)
        confidence_TH = (weights_THS * (ids_TS != EOS)[:, None]).amax(-1)
        boundary_TS = (ids_TS == EOS) | (ids_TS == BOS)
        measures = confidence_TH, entropy(weights_THS), boundary_TS.gather(1, top_TH), torch.ones_like(confidence_TH)
        totals_A4[own] += torch.stack(measures, -1).double().sum(0)
        # A head that rests on the end token is at every offset from some query, so only words count.
        words_TS = context.visible_BLS[real_BL] & ~boundary_TS
        straight.count(own, context.offsets_BLS[real_BL], words_TS, top_TH)
        if seen.layer.site != "decoder":
            mirror_BL = last_N[queries.sentences_BL] - queries.positions_BL
            from_mirror_BLS = keys.positions_BL[:, None] - mirror_BL[..., None]
            mirrored.count(own, from_mirror_BLS[real_BL], words_TS, top_TH)

    with probing(model, visit):
        for batch in scoring_batches(pairs, translator.tokenizer):
            source, target, _ = batch.to(device)
            model.states(source, target)
    found = []
    for index, (confidence, spread, boundary, _) in enumerate((totals_A4 / totals_A4[:, 3:]).tolist()):
        mirror = (None, None) if heads[index].site == "decoder" else mirrored.commonest(index)
        offset, share = straight.commonest(index)
        found.append(Behaviour(confidence, spread, offset, share, mirror[0], mirror[1], boundary))
    return found
