import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF

from headcount.report import measures

WORDS = ["ein", "Hund", "rennt", "über", "die", "Wiese", "und", "a", "."]


@pytest.mark.parametrize(("oracle", "ours"), [(BLEU(), measures.bleu), (CHRF(), measures.chrf)])
def test_scores_equal_sacrebleu_with_empty_short_and_unmatched_output(oracle, ours):
    random = np.random.default_rng(0)

    def corpus(size, longest):
        return [" ".join(random.choice(WORDS, random.integers(longest + 1))) for _ in range(size)]

    cases = [([""], ["ein Hund"]), (["x y z w v"], ["ein Hund rennt ."]), (["a"], ["a"])]
    for size, longest in random.integers(1, 12, (150, 2)):
        cases.append((corpus(size, longest), [f"{line} a" for line in corpus(size, longest)]))
    for hypotheses, references in cases:
        counts = np.array(oracle._extract_corpus_statistics(hypotheses, [references])).sum(0)
        assert ours(counts) == pytest.approx(oracle.corpus_score(hypotheses, [references]).score, abs=1e-9)


def test_all_runs_get_the_same_resamples_whatever_the_block_size(made_up, monkeypatch):
    random = np.random.default_rng(0)
    run, other = (
        made_up.sentence_statistics(random.integers(4, 30, 50), random.normal(1, 1, 50), random) for _ in "ab"
    )
    together = measures.resample([run, other, run])
    monkeypatch.setattr(measures, "_WEIGHTS_AT_ONCE", 50 * 300)
    for metric, alone in measures.resample([run]).items():
        assert together[metric].shape == (3, measures.RESAMPLES)
        np.testing.assert_allclose(together[metric][[0, 2]], alone[[0, 0]])


def test_resampled_log_perplexity_has_the_standard_error_of_a_mean(made_up):
    random = np.random.default_rng(0)
    run = made_up.sentence_statistics(np.full(400, 9), random.normal(1, 1, 400), random)
    resampled = measures.resample([run])[measures.PERPLEXITY]
    assert resampled.mean() == pytest.approx(run["nll"].mean() / 10, rel=0.01)
    assert resampled.std() == pytest.approx(run["nll"].std() / 10 / np.sqrt(400), rel=0.08)
