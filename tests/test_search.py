import itertools
import random
import zlib
from functools import cache

import pytest
import torch

import headcount
from headcount.data.tokenizer import BOS, EOS
from headcount.model.rows import Rows
from headcount.search import LENGTH_PENALTIES, beam_search, best_extensions

FIRST_WORD = 4


class Toy:
    """A random distribution after every prefix of every sentence."""

    def __init__(self, sentences, classes):
        self.prefixes, self.classes = torch.arange(sentences)[:, None, None], classes

    def step(self, ids):
        self.prefixes = torch.cat([self.prefixes, ids[:, :, None]], 2)
        steps = [distribution(tuple(prefix), self.classes) for prefix in self.prefixes.flatten(0, 1).tolist()]
        return torch.stack(steps).unflatten(0, ids.shape)

    def select(self, sentences, parents):
        self.prefixes = self.prefixes[sentences[:, None], parents]


@cache
def distribution(prefix, classes):
    generator = torch.Generator().manual_seed(zlib.crc32(repr(prefix).encode()))
    logits = 2 * torch.randn(classes, generator=generator, dtype=torch.float64)
    logits[EOS] += len(prefix) - 4
    return logits.log_softmax(0)


@pytest.mark.parametrize(
    ("name", "alpha", "formula"),
    [("gnmt", 0.6, lambda n: ((5 + n) / 6) ** 0.6), ("length", 1.0, lambda n: n), ("length", 0.0, lambda n: 1)],
)
def test_a_wide_beam_finds_what_exhaustive_search_does(name, alpha, formula):
    limits = [4, 3, 4, 0, 4, 2, 4, 4]
    found = beam_search(Toy(8, 7), torch.tensor(limits), 128, lambda n: LENGTH_PENALTIES[name](n) ** alpha)
    for sentence, (limit, hypothesis) in enumerate(zip(limits, found, strict=True)):
        scored = []
        for length in range(limit + 1):
            for words in itertools.product(range(FIRST_WORD, 7), repeat=length):
                steps = (distribution((sentence, BOS, *words[:i]), 7)[w] for i, w in enumerate([*words, EOS]))
                scored.append((sum(steps).item() / formula(length + 1), list(words)))
        score, words = max(scored)
        assert (hypothesis.ids, hypothesis.score) == (words, pytest.approx(score))
        assert hypothesis.capped == (len(words) == limit)


def test_beam_one_is_greedy():
    found = beam_search(Toy(40, 50), torch.full((40,), 7), 1, lambda n: n)
    for sentence, hypothesis in enumerate(found):
        words = []
        while len(words) < 7 and (word := distribution((sentence, BOS, *words), 50)[EOS:].argmax() + EOS) != EOS:
            words.append(word.item())
        assert hypothesis.ids == words
    assert {hypothesis.capped for hypothesis in found} == {True, False}


@pytest.mark.parametrize("classes", [5, 16, 17, 100, 1003])
@pytest.mark.parametrize("beam", [1, 4, 9])
def test_the_best_extensions_are_those_of_a_full_topk(classes, beam):
    torch.manual_seed(classes)
    scores, steps = torch.randn(50, 3), torch.randn(50, 3, classes)
    steps[:, :, 0] = -torch.inf
    values, parents, words = best_extensions(scores, steps, beam)
    expected = (scores[:, :, None] + steps).flatten(1).topk(beam)
    assert torch.equal(values, expected.values)
    assert torch.equal(parents * classes + words, expected.indices)


@pytest.fixture
def sentences(trained):
    files = sorted(trained.glob("evaluations/*/sources.txt"))
    return sorted(line for file in files for line in file.read_text("utf-8").splitlines())[::2]


@pytest.mark.parametrize(("dtype", "share"), [(torch.float64, 1.0), (torch.float32, 0.99)])
def test_output_does_not_depend_on_batch_size_or_order(trained, sentences, dtype, share):
    translator = headcount.load(trained, device="cpu")
    translator.model.to(dtype)
    together = dict(zip(sentences, translator.translate(sentences), strict=True))
    assert len(set(together.values())) > len(sentences) / 2
    random.Random(0).shuffle(sentences)
    for size in (1, 7):
        apart = [line for i in range(0, len(sentences), size) for line in translator.translate(sentences[i : i + size])]
        assert sum(together[s] == line for s, line in zip(sentences, apart, strict=True)) >= share * len(sentences)


def test_a_hypothesis_has_the_score_of_the_full_forward_pass(trained, sentences):
    translator = headcount.load(trained, device="cpu")
    translator.model.double()
    translator.search.update(length_penalty="gnmt", alpha=0.6)
    sources = translator.encode(sentences[::5])
    for source, (ids, score, _) in zip(sources, translator.decode(sources), strict=True):
        steps = translator.model(Rows.padded([[*source, EOS]]), Rows.padded([[BOS, *ids]]))[0].log_softmax(-1)
        total = steps[range(len(ids) + 1), [*ids, EOS]].sum().item()
        assert score == pytest.approx(total / ((5 + len(ids) + 1) / 6) ** 0.6, abs=1e-9)
