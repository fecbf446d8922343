import math
import random
from collections import Counter

import numpy as np
import pytest
import torch

from headcount.analysis.behaviour import Behaviour, behaviours
from headcount.analysis.importance import gated
from headcount.analysis.maps import attention_maps, labels
from headcount.analysis.survey import survey
from headcount.data.corpus import EvalSet
from headcount.data.tokenizer import BOS, EOS
from headcount.evaluation import reference_losses, scoring_batches
from headcount.model.positions import Positions
from headcount.observation import list_heads


def test_maps_are_the_softmax_of_each_heads_own_logits(untrained, tokenizer):
    translator = untrained("model.kv_heads=2", "positions=none")
    source, target = tokenizer.encode(["a b c", "d e"])
    sites = attention_maps(translator, source, target)
    assert [(maps.queries, maps.keys) for maps in sites.values()] == [
        (["a", "b", "c", "</s>"],) * 2,
        (["<s>", "d", "e"],) * 2,
        (["d", "e", "</s>"], ["a", "b", "c", "</s>"]),
    ]
    model = translator.model
    for site, stack, ids in (("encoder", model.encoder, [*source, EOS]), ("decoder", model.decoder, [BOS, *target])):
        x, attention = model.embeddings.output[ids] * 4, stack.layers[0].mixer
        for head, found in enumerate(sites[site].layers[1]):
            logits = attention.w_q(x).split(4, 1)[head] @ attention.w_k(x).split(4, 1)[head // 2].T / 2
            hidden = torch.ones_like(logits).triu(1).bool() & (site == "decoder")
            expected = logits.masked_fill(hidden, -math.inf).softmax(1).masked_fill(hidden, math.nan)
            np.testing.assert_allclose(found, expected.detach())


def test_a_window_cut_into_blocks_gives_one_banded_map(untrained, tokenizer):
    source, target = tokenizer.encode(["a b c " * 50 + "d", "e"])
    weights = attention_maps(untrained("mixer=windowed"), source, target)["encoder"].layers[2][0]
    assert np.array_equal(np.isnan(weights), abs(np.subtract.outer(range(152), range(152))) > 3)
    np.testing.assert_allclose(np.nansum(weights, 1), 1)


def test_labels_are_readable(tokenizer):
    def of(text):
        return labels(tokenizer, tokenizer.encode([text])[0])

    assert of("a bc") == ["a", "b", "-c"]
    assert of("一只狗狗猫x\x07") == ["一只狗", "狗", "猫 1/3", "猫 2/3", "猫 3/3", "x", "<0x07>"]
    assert labels(tokenizer, tokenizer.encode(["猫"])[0][:-1]) == ["␣", "<0xE7>", "<0x8C>"]


def test_packed_statistics_equal_those_of_each_sentences_maps(untrained, pairs):
    translator = untrained("positions=alibi")
    encoded = zip(*map(translator.encode, (pairs.sources, pairs.references)), strict=True)
    sentences = [attention_maps(translator, source, target) for source, target in encoded]
    for (site, layer, head), found in zip(list_heads(translator.model), behaviours(translator, pairs), strict=True):
        rows = [
            (query, row[~np.isnan(row)])
            for sites in sentences
            for query, row in enumerate(sites[site].layers[layer][head - 1])
        ]
        words, boundary = (slice(None), lambda row: 0) if site == "decoder" else (slice(-1), lambda row: len(row) - 1)
        assert found.confidence == pytest.approx(np.mean([row[words].max() for _, row in rows]))
        assert found.entropy == pytest.approx(np.mean([-(row * np.log(row)).sum() for _, row in rows]))
        assert found.boundary_share == pytest.approx(np.mean([row.argmax() == boundary(row) for _, row in rows]))
        origins = [([query for query, _ in rows], found.offset, found.offset_share)]
        if site != "decoder":
            origins.append(([len(row) - 2 - query for query, row in rows], found.mirror_offset, found.mirror_share))
        for origin, offset, share in origins:
            starts = [(start, row) for start, (_, row) in zip(origin, rows, strict=True)]
            chosen = Counter(row.argmax() - start for start, row in starts if row.argmax() != boundary(row))
            offered = sum(start + offset in set(range(len(row))) - {boundary(row)} for start, row in starts)
            assert chosen[offset] == max(chosen.values())
            assert share == pytest.approx(chosen[offset] / offered)


def test_planted_positional_heads_are_named(untrained, pairs):
    class Planted(Positions):
        def bias(self, offsets):
            return 100.0 * (offsets[:, None] == torch.tensor([-1, 0, 1, 2])[:, None, None])

    translator = untrained()
    translator.model.encoder.positions = Planted(translator.model.encoder.positions.shape)
    roles = [habit.role("encoder") for habit in behaviours(translator, pairs)[:4]]
    assert roles == ["previous token", "same position", "next token", "offset +2"]


def test_on_reverse_the_analysis_finds_the_reversing_head(untrained, tokenizer):
    translator = untrained(
        "model.layers=1", "model.d_model=32", "model.heads=2", "model.dropout=0", "positions=learned"
    )
    model, generator = translator.model.float().train(), random.Random(0)

    def reversals(count):
        sentences = [generator.choices("abcdefgh", k=generator.randint(3, 6)) for _ in range(count)]
        return EvalSet("reverse", *([" ".join(words[::way]) for words in sentences] for way in (1, -1)))

    optimizer, steps = torch.optim.Adam(model.parameters(), fused=True), 400
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.005 * min((step + 1) / 40, 1 - step / steps)
        (batch,) = scoring_batches(reversals(32), tokenizer)
        optimizer.zero_grad()
        reference_losses(model, batch).mean().backward()
        optimizer.step()
    pairs = reversals(100)
    heads = survey(translator, pairs)
    reversing = heads.index[heads["role"].str.endswith("reversing")]
    assert len(reversing), heads.to_string()
    assert heads.loc[reversing, ["site", "mirror_offset"]].drop_duplicates().to_numpy().tolist() == [["cross", 0]]
    assert heads[heads["site"] == "cross"]["importance"].idxmax() in reversing

    def exact():
        return np.mean(np.array(translator.translate(pairs.sources)) == pairs.references)

    assert exact() > 0.9
    with gated(model, torch.tensor(~heads.index.isin(reversing)).float()):
        assert exact() < 0.2


def test_a_role_needs_a_habit():
    habit = Behaviour(0.5, 1.0, -1, 0.3, 0, 0.2, 0.1)
    assert habit.role("cross") == ""
    assert habit._replace(mirror_share=0.89).role("cross") == "mostly reversing"
    assert habit._replace(mirror_offset=3, mirror_share=0.95).role("cross") == ""
    assert habit._replace(boundary_share=0.9).role("cross") == "end token"
    assert habit._replace(boundary_share=0.9).role("decoder") == "start token"
