"""BLEU, chrF and log-perplexity from summed sentence statistics, for many resamples of a test set at once.

sacreBLEU scores one corpus a call, and a report needs some hundred thousand. The tests hold these to its results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Metric:
    key: str
    label: str
    # Compared on its logarithm, shown as a change in per cent, better when lower, and tied to a tokenizer.
    is_perplexity: bool = False


BLEU, CHRF, PERPLEXITY = METRICS = (
    Metric("bleu", "BLEU"),
    Metric("chrf", "chrF"),
    Metric("perplexity", "Perplexity", True),
)


def bleu(counts: np.ndarray) -> np.ndarray:
    """The last axis holds the hypothesis and reference lengths, four match counts and four n-gram counts."""
    length, reference, matches, totals = counts[..., 0], counts[..., 1], counts[..., 2:6], counts[..., 6:]
    unmatched = matches == 0
    smoothed = np.where(unmatched, 0.5 ** unmatched.cumsum(-1), matches)  # sacreBLEU's default, "exp"
    precision = np.log(smoothed / np.maximum(totals, 1)).mean(-1)
    brevity = np.minimum(0, 1 - reference / np.maximum(length, 1))
    return np.where(unmatched.all(-1) | (totals == 0).any(-1), 0, 100 * np.exp(precision + brevity))


def chrf(counts: np.ndarray) -> np.ndarray:
    """The last axis holds hypothesis, reference and match counts for each n-gram order."""
    hypothesis, reference, matches = counts[..., 0::3], counts[..., 1::3], counts[..., 2::3]
    orders = np.maximum(((hypothesis > 0) & (reference > 0)).sum(-1), 1)
    precision = (matches / np.maximum(hypothesis, 1)).sum(-1) / orders
    recall = (matches / np.maximum(reference, 1)).sum(-1) / orders
    return 100 * 5 * precision * recall / np.maximum(4 * precision + recall, 1e-300)


def resample(runs: Sequence[dict[str, np.ndarray]]) -> dict[Metric, np.ndarray]:
    """Each run's score on the same bootstrap resamples of the sentences, as (runs, resamples)."""
    blocks = []
    for weights in _weights(len(runs[0]["nll"])):
        blocks.append(
            [
                (
                    bleu(weights @ run["bleu"]),
                    chrf(weights @ run["chrf"]),
                    np.divide(weights @ run["nll"], weights @ run["tokens"]),
                )
                for run in runs
            ]
        )
    return dict(zip(METRICS, np.concatenate(blocks, axis=-1).swapaxes(0, 1), strict=True))


def _weights(sentences: int) -> Iterator[np.ndarray]:
    """How often each resample draws each sentence, in blocks of bounded size."""
    # NumPy promises that RandomState's stream never changes, so shipped results keep their intervals.
    random = np.random.RandomState(0)
    block = max(1, _WEIGHTS_AT_ONCE // sentences)
    for start in range(0, RESAMPLES, block):
        draws = random.randint(sentences, size=(min(block, RESAMPLES - start), sentences), dtype=np.int32)
        yield np.array([np.bincount(row, minlength=sentences) for row in draws], dtype=np.float64)
