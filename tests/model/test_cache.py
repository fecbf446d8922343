import pytest
import torch

from headcount.model.cache import Cache
from headcount.search import survivors


@pytest.mark.parametrize("beam", [1, 2, 5, 16])
def test_each_hypothesis_sees_exactly_its_own_history(beam):
    torch.manual_seed(beam)
    cache, histories, sentences = Cache(), torch.empty(9, 1, 0, 2), torch.arange(9)
    cache.source["sentence"] = sentences.clone()
    for step in range(150):
        B, W = histories.shape[:2]
        new = torch.rand(B, W, 2)
        histories = torch.cat([histories, new[:, :, None]], 2)
        cache.begin_step(new[:, :, 0])
        slots = cache.append("values", new.mT, dim=2).mT
        seen = slots[:, None].expand(-1, W, -1, -1)[cache.ancestors_BWS]
        assert torch.equal(seen.view_as(histories), histories)
        cache.states["last"] = new

        kept = survivors((torch.arange(B) == torch.randint(B, ())) & (step % 20 == 19))
        parents = torch.randint(W, (len(kept), beam))
        cache.select(kept, parents)
        histories, sentences = histories[kept[:, None], parents], sentences[kept]
        assert torch.equal(cache.states["last"], histories[:, :, -1])
        assert torch.equal(cache.source["sentence"], sentences)
    assert len(sentences) == 2
    # Without the dropping of dead slots there would be 150 for each hypothesis.
    assert slots.size(1) <= 2 * 150 + 20 * beam


@pytest.mark.parametrize(
    ("done", "expected"),
    [("....", [0, 1, 2, 3]), ("x...", [3, 1, 2]), (".x.x", [0, 2]), ("xx.x..", [5, 4, 2]), ("xx", [])],
)
def test_the_last_sentences_fill_the_places_of_finished_ones(done, expected):
    assert survivors(torch.tensor([mark == "x" for mark in done])).tolist() == expected
