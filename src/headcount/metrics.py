"""BLEU, chrF and perplexity as torchmetrics Metrics.

torchmetrics' own BLEU and chrF differ from sacreBLEU's on short and empty sentences, so these hold sacreBLEU's
per-sentence statistics and let it do the arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import sacrebleu
import torch
from sacrebleu.metrics.base import Metric as Scorer
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class SacreMetric(Metric):
    higher_is_better = True
    full_state_update = False
    counts: list[Tensor]

    def __init__(self, scorer: Scorer, **settings: Any) -> None:
        super().__init__(**settings)
        self.scorer = scorer
        self.add_state("counts", default=[], dist_reduce_fx="cat")

    def update(self, hypotheses: Sequence[str], references: Sequence[str]) -> None:
        """One reference for each hypothesis."""
        if len(hypotheses) != len(references):
            raise ValueError(f"{len(hypotheses)} hypotheses for {len(references)} references")
        counts = self.scorer._extract_corpus_statistics(hypotheses, [references])
        self.counts.append(torch.tensor(counts, device=self.device))

    @property
    def statistics(self) -> Tensor:
        """A row for each sentence."""
        return dim_zero_cat(self.counts)

    @property
    def signature(self) -> str:
        return str(self.scorer.get_signature())

    def compute(self) -> Tensor:
        score = self.scorer._compute_score_from_stats(self.statistics.sum(0).tolist()).score
        return torch.tensor(score, dtype=torch.float64)


class Bleu(SacreMetric):
    def __init__(self, tokenize: str = "13a", **settings: Any) -> None:
        # `force` only silences the advice to detokenise, which does not apply to a corpus that comes tokenised.
        super().__init__(sacrebleu.BLEU(tokenize=tokenize, force=True), **settings)


class Chrf(SacreMetric):
    def __init__(self, **settings: Any) -> None:
        super().__init__(sacrebleu.CHRF(), **settings)


class Perplexity(Metric):
    """From unsmoothed losses, for each piece and end token."""

    higher_is_better = False
    full_state_update = False
    nll: Tensor
    tokens: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.add_state("nll", default=torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("tokens", default=torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, nll: Tensor, tokens: Tensor) -> None:
        self.nll += nll.sum()
        self.tokens += tokens.sum()

    def compute(self) -> Tensor:
        return torch.exp(self.nll / self.tokens)
