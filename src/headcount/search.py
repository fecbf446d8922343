"""Beam search (section 6.1) over any step function. Beam 1 is greedy search.

Shapes: B sentences still being searched, W hypotheses of each, C classes, T tokens so far.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from headcount.data.tokenizer import BOS, EOS, PAD, UNK

# A hypothesis is ranked by its log-probability divided by one of these, raised to alpha. Length counts the end token.
LENGTH_PENALTIES: dict[str, Callable[[int], float]] = {
    "gnmt": lambda length: (5 + length) / 6,  # Wu et al. 2016, as in the paper
    "length": lambda length: length,
}
GROUP = 16


class Decoder(Protocol):
    def step(self, ids_BW: Tensor) -> Tensor:
        """Log-probabilities of the next token, given each hypothesis's last one. The search may overwrite them."""

    def select(self, sentences_B: Tensor, parents_BW: Tensor) -> None:
        """Keep these sentences, and these hypotheses of each. Sentences change places only when some are dropped."""


class Hypothesis(NamedTuple):
    ids: list[int]  # without BOS or EOS
    score: float
    capped: bool  # it was ended by force


def beam_search(decoder: Decoder, limits_B: Tensor, beam: int, penalty: Callable[[int], float]) -> list[Hypothesis]:
    """The best hypothesis of each sentence, of at most its limit in tokens.

    A sentence is done once `beam` hypotheses have ended and no open one scores higher at its present length.
    """
    device = limits_B.device
    best = [Hypothesis([], -torch.inf, False)] * len(limits_B)
    numbers_B = torch.arange(len(limits_B), device=device)
    best_B = torch.full(limits_B.shape, -torch.inf, dtype=torch.float64, device=device)
    ended_B = torch.zeros_like(limits_B)
    tokens_BWT = torch.full((len(limits_B), 1, 1), BOS, device=device)
    scores_BW = torch.zeros(len(limits_B), 1, device=device)
    while True:
        _, W, length = tokens_BWT.shape
        steps_BWC = decoder.step(tokens_BWT[:, :, -1])
        end_BW = scores_BW + steps_BWC[:, :, EOS]
        for token in (PAD, UNK, BOS, EOS):
            steps_BWC[:, :, token] = -torch.inf
        open_BW, parents_BW, words_BW = best_extensions(scores_BW, steps_BWC, beam)

        # An ending counts if it is among the `beam` best candidates, ended or not.
        capped_B = limits_B < length
        cut_B1 = torch.cat([open_BW, end_BW], 1).topk(min(beam, open_BW.size(1) + W)).values[:, -1:]
        ends_BW = ((end_BW >= cut_B1) | capped_B[:, None]) & (end_BW > -torch.inf)
        ended_B += ends_BW.sum(1)
        final_B, which_B = (end_BW.double() / penalty(length)).masked_fill(~ends_BW, -torch.inf).max(1)
        better = (final_B > best_B).nonzero()[:, 0]
        found = numbers_B[better], tokens_BWT[better, which_B[better], 1:], final_B[better], capped_B[better]
        for number, *fields in zip(*(field.tolist() for field in found), strict=True):
            best[number] = Hypothesis(*fields)
        best_B = torch.fmax(best_B, final_B)

        settled_B = (ended_B >= beam) & (best_B >= open_BW[:, 0].double() / penalty(length))
        going = survivors(settled_B | capped_B)
        if not len(going):
            return best
        parents_BW = parents_BW[going]
        decoder.select(going, parents_BW)
        tokens_BWT = torch.cat([tokens_BWT[going[:, None], parents_BW], words_BW[going, :, None]], 2)
        scores_BW, numbers_B, limits_B = open_BW[going], numbers_B[going], limits_B[going]
        best_B, ended_B = best_B[going], ended_B[going]


def survivors(done_B: Tensor) -> Tensor:
    """The sentences that are not done. The last ones fill the gaps, so that the others' caches need not move."""
    going = (~done_B).nonzero()[:, 0]
    places = torch.arange(len(going), device=going.device)
    return places.masked_scatter(done_B[: len(going)], going.flip(0))


def best_extensions(scores_BW: Tensor, steps_BWC: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `beam` highest sums of a score and a step: their values, hypotheses and words.

    topk is slow over a whole vocabulary. The best words can only lie in the groups with the best maxima, so it runs
    over those maxima and then over those groups. Group g holds the words g, g + groups, g + 2·groups, and so on.
    """
    B, W, C = steps_BWC.shape
    groups = -(-C // GROUP)
    whole = C // groups * groups
    maxima_BWG = steps_BWC[:, :, :whole].unflatten(2, (-1, groups)).amax(2)
    maxima_BWG[:, :, : C - whole].clamp_(min=steps_BWC[:, :, whole:])
    chosen = (maxima_BWG + scores_BW[:, :, None]).flatten(1).topk(min(beam, W * groups)).indices
    parents = (chosen // groups).repeat_interleave(GROUP, 1)
    words = ((chosen % groups)[:, :, None] + groups * torch.arange(GROUP, device=chosen.device)).flatten(1)
    words = words.masked_fill(words >= C, PAD)
    candidates = scores_BW.gather(1, parents) + steps_BWC.view(B, -1).gather(1, parents * C + words)
    values, index = candidates.topk(min(beam, candidates.size(1)))
    return values, parents.gather(1, index), words.gather(1, index)
