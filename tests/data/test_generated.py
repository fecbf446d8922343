import random
from collections import defaultdict

import pytest

from headcount.data.config import DataConfig
from headcount.data.generated import generate
from headcount.data.grammar import Grammar
from headcount.data.prepare import prepare
from headcount.errors import UserError

CONFIG = DataConfig(train_pairs=2000)


def translate(grammar, sentence):
    """A parser for the source language, written apart from the generator: (source position, target word) in order."""
    kinds = ("nouns", "verbs", "adjectives", "adverbs", "determiners")
    lexicon = {kind: {word.source: word for word in getattr(grammar, kind)} for kind in kinds}
    lexicon |= {"who": {grammar.who.source: grammar.who}, "and": {grammar.conjunction.source: grammar.conjunction}}
    left = list(enumerate(sentence))

    def take(kind):
        taken = []
        while left[0][1] in lexicon[kind]:
            position, word = left.pop(0)
            taken.append((position, lexicon[kind][word]))
        return taken

    def inflect(words, form=0):
        return [(position, word.forms[form]) for position, word in words]

    def phrase():
        determiner, adjectives, noun = take("determiners"), take("adjectives"), take("nouns")
        gender, number = noun[0][1].feature, determiner[0][1].feature
        words = inflect(determiner, gender) + inflect(noun) + inflect(adjectives[::-1], gender)
        return words + (inflect(who) + predicate(number) if (who := take("who")) else []), number

    def predicate(number):
        verb = inflect(take("adverbs")) + inflect(take("verbs"), number)
        return phrase()[0] + verb

    target = []
    while len(left) > 1:
        target += inflect(take("and"))
        subject, number = phrase()
        target += subject + predicate(number)
    return target + left


@pytest.mark.parametrize("config", [CONFIG, DataConfig(train_pairs=500, genders=3, depth=3, nesting=0.5, seed=4)])
def test_targets_and_alignments_follow_from_the_source_alone(config):
    grammar = Grammar(config, random.Random(config.seed))
    pairs = [pair for set_ in generate(config).values() for pair in set_]
    for pair in pairs:
        assert translate(grammar, pair.source) == list(zip(pair.alignment, pair.target, strict=True))
        assert pair.alignment != sorted(pair.alignment)
    assert any(pair.source.count(grammar.who.source) > 1 for pair in pairs)
    forms = defaultdict(set)
    for pair in pairs:
        for position, word in zip(pair.alignment, pair.target, strict=True):
            forms[pair.source[position]].add(word)
    assert {len(forms[word.source]) for word in grammar.adjectives} == {config.genders}
    assert {len(forms[word.source]) for word in grammar.verbs} == {2}


@pytest.mark.parametrize("name", ["grammar", "copy", "reverse"])
def test_sets_are_disjoint_and_each_word_is_one_piece(name, trained_on):
    corpus = prepare({"name": name, "train_pairs": 2000, "min_length": 7, "max_length": 12})
    train = trained_on(corpus)
    sources = [pair[0] for pair in train] + corpus.val.sources + corpus.tests["test"].sources + corpus.long.sources
    assert len(set(sources)) == len(sources) == 2000 + 300 + 500 + 200
    assert [len(ids) for ids in corpus.tokenizer.encode(sources)] == [len(text.split()) for text in sources]
    assert corpus.train.target.lengths.tolist() == [len(target.split()) for _, target in train]
    assert (corpus.train.source.lengths.min(), corpus.train.source.lengths.max()) == (7, 12)
    assert min(len(text.split()) for text in corpus.long.sources) > 18
    if name != "grammar":
        assert all(target.split() == source.split()[:: 1 if name == "copy" else -1] for source, target in train)


def test_the_seed_decides_and_the_test_size_does_not():
    first, more = (prepare({"train_pairs": 200, "test_pairs": pairs}) for pairs in (10, 20))
    assert (first.fingerprint, first.tokenizer_file) == (more.fingerprint, more.tokenizer_file)
    assert len(more.tests["test"]) == 20
    assert prepare({"train_pairs": 200, "seed": 1}).fingerprint != first.fingerprint


def test_more_sentences_than_exist_are_refused():
    with pytest.raises(UserError, match="too few different sentences"):
        generate(DataConfig(name="copy", words=2, min_length=1, max_length=3))
