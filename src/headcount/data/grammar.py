"""A generated language pair whose translation is a known function, word alignments included.

The source is subject-verb-object, with adjectives before their noun and no inflection. The target is
subject-object-verb in every clause, so nested clauses stack their verbs at the end. Its adjectives follow their noun.
Its determiners and adjectives agree with the noun's gender, and its verbs with the subject's number; the source
shows number only on the determiner, and gender nowhere.

    sentence = clause ["and" clause] "."
    clause   = phrase predicate
    predicate = [adverb] verb phrase           ->  phrase [adverb] verb
    phrase   = determiner adjective* noun ["who" predicate]   ->  determiner noun adjective* ["who" predicate]
"""

import random
from dataclasses import dataclass
from itertools import product

from headcount.data.config import DataConfig

_COORDINATION = 0.15
_CONSONANTS, _VOWELS = "bdfghjklmnprstvz", "aeiou"


@dataclass(frozen=True)
class Pair:
    source: list[str]
    target: list[str]
    # For each target word, the position of the source word that it translates.
    alignment: list[int]

    def __add__(self, other: "Pair") -> "Pair":
        shifted = [len(self.source) + position for position in other.alignment]
        return Pair(self.source + other.source, self.target + other.target, self.alignment + shifted)

    def swapped_with(self, other: "Pair") -> "Pair":
        """Like `+`, but the target has `other` first."""
        shifted = [len(self.source) + position for position in other.alignment]
        return Pair(self.source + other.source, other.target + self.target, shifted + self.alignment)


@dataclass(frozen=True)
class Word:
    source: str
    # The target word for each gender or number, where it inflects.
    forms: list[str]
    # A noun's gender or a determiner's number.
    feature: int

    def pair(self, form: int = 0) -> Pair:
        return Pair([self.source], [self.forms[form]], [0])


def pronounceable(rng: random.Random) -> list[str]:
    """Every consonant-vowel-consonant stem, shuffled."""
    stems = ["".join(letters) for letters in product(_CONSONANTS, _VOWELS, _CONSONANTS)]
    rng.shuffle(stems)
    return stems


class Grammar:
    def __init__(self, config: DataConfig, rng: random.Random) -> None:
        self.config, self.rng = config, rng
        # Source words end in a consonant and target words in a vowel, so the languages share none.
        source, target = (iter(pronounceable(rng)) for _ in range(2))

        def words(count: int, forms: int = 1, features: int = 1) -> list[Word]:
            stems = [(next(source), next(target)) for _ in range(max(1, count))]
            return [
                Word(word, [stem + vowel for vowel in _VOWELS[:forms]], index % features)
                for index, (word, stem) in enumerate(stems)
            ]

        self.nouns = words(config.words * 4 // 10, features=config.genders)
        self.verbs = words(config.words * 3 // 10, forms=2)
        self.adjectives = words(config.words * 2 // 10, forms=config.genders)
        self.adverbs = words(config.words // 10)
        self.determiners = words(4, forms=config.genders, features=2)
        self.who, self.conjunction = words(2)

    def sentence(self, at_least: int = 0) -> Pair:
        """Clauses are joined until there are `at_least` words."""
        pair = self._clause()
        while self.rng.random() < _COORDINATION or len(pair.source) < at_least:
            pair += self.conjunction.pair() + self._clause()
        return pair + Pair(["."], ["."], [0])

    def _clause(self) -> Pair:
        subject, number = self._phrase(self.config.depth)
        return subject + self._predicate(number, self.config.depth)

    def _predicate(self, number: int, depth: int) -> Pair:
        verb = self.rng.choice(self.verbs).pair(number)
        if self.rng.random() < self.config.modifiers:
            verb = self.rng.choice(self.adverbs).pair() + verb
        return verb.swapped_with(self._phrase(depth)[0])

    def _phrase(self, depth: int) -> tuple[Pair, int]:
        determiner, noun = self.rng.choice(self.determiners), self.rng.choice(self.nouns)
        pair = noun.pair()
        while self.rng.random() < self.config.modifiers:
            pair = self.rng.choice(self.adjectives).pair(noun.feature).swapped_with(pair)
        pair = determiner.pair(noun.feature) + pair
        if depth and self.rng.random() < self.config.nesting:
            pair += self.who.pair() + self._predicate(determiner.feature, depth - 1)
        return pair, determiner.feature
