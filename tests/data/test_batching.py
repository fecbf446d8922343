import numpy as np
import pytest

from headcount.data.batching import Order, micro_batches
from headcount.data.corpus import Ragged
from headcount.data.tokenizer import BOS, EOS


def sentences_of(rows, ids_BL):
    """By sentence number: its row and its tokens."""
    found = {}
    for number in rows.sentences_BL[rows.real_BL].unique().tolist():
        mine = rows.sentences_BL == number
        row, slots = mine.nonzero().T
        assert rows.positions_BL[mine].tolist() == (slots - slots[0]).tolist() == list(range(len(slots)))
        found[number] = (row.unique().item(), ids_BL[mine].tolist())
    return found


@pytest.mark.parametrize("seed", range(20))
def test_ranks_and_micro_batches_hold_each_pair_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    count, longest, ranks = rng.integers(1, 120), rng.choice([3, 30, 257]), rng.integers(1, 5)
    sources, targets = ([rng.integers(4, 99, rng.integers(longest)).tolist() for _ in range(count)] for _ in range(2))
    sides, pairs, seen = (Ragged.from_lists(sources), Ragged.from_lists(targets)), rng.permutation(count), []
    for rank in range(ranks):
        for batch in micro_batches(*sides, pairs, rng.choice([1, 200, 5000]), rank, ranks):
            inputs, labels = (
                sentences_of(batch.target, batch.target.ids_BL),
                sentences_of(batch.target, batch.labels_BL),
            )
            for number, (row, ids) in sentences_of(batch.source, batch.source.ids_BL).items():
                assert ids == [*sources[number], EOS]
                assert inputs.pop(number) == (row, [BOS, *targets[number]])
                assert labels[number] == (row, [*targets[number], EOS])
                seen.append(number)
            assert not inputs
    assert sorted(seen) == list(range(count))


def test_rows_of_ordinary_sentences_are_nearly_full():
    rng = np.random.default_rng(0)
    lengths = rng.gamma(8, 1.8, 280).astype(int) + 2
    sides = (Ragged.from_lists([[5] * max(1, n + rng.integers(-2, 3)) for n in lengths]) for _ in range(2))
    (batch,) = micro_batches(*sides, np.arange(280), 10_000)
    assert batch.target.real_BL.double().mean() > 0.93


@pytest.mark.parametrize("ratio", [0.5, 0.7, 1.4, 2])
def test_both_sides_fill_their_rows_when_one_language_is_wordier(ratio):
    rng = np.random.default_rng(0)
    lengths = rng.gamma(8, 1.8, 280) + 2
    sides = (Ragged.from_lists([[5] * round(n * scale + rng.uniform(-1, 1)) for n in lengths]) for scale in (1, ratio))
    (batch,) = micro_batches(*sides, np.arange(280), 20_000)
    # Rows of one width would leave the shorter side at most 0.72 full.
    assert min(batch.source.real_BL.double().mean(), batch.target.real_BL.double().mean()) > 0.75


def test_each_epoch_covers_the_corpus_in_even_updates_fixed_by_the_seed():
    lengths = np.random.default_rng(0).integers(1, 40, 1000)
    order = Order(lengths, 1000, seed=0)
    n = order.updates_per_epoch
    epochs = [[order[epoch * n + index] for index in range(n)] for epoch in range(2)]
    for updates in epochs:
        assert sorted(np.concatenate(updates)) == list(range(1000))
        assert all(abs((lengths[update] + 1).sum() - 1000) < 65 for update in updates)
    assert not np.array_equal(epochs[0][0], epochs[1][0])
    assert np.array_equal(Order(lengths, 1000, seed=0)[n + 3], epochs[1][3])
    assert not np.array_equal(Order(lengths, 1000, seed=1)[0], epochs[0][0])


@pytest.mark.parametrize("batch_tokens", [1, 30, 10**6])
def test_no_update_is_empty(batch_tokens):
    order = Order(np.array([1, 200, 1, 1, 150, 2]), batch_tokens, seed=0)
    assert all(len(order[update]) for update in range(30))
