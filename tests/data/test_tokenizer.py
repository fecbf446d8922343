import random

import pytest

from headcount.data.tokenizer import BOS, EOS, PAD, UNK, Tokenizer, train_tokenizer
from headcount.errors import UserError


@pytest.fixture
def tokenizer(tmp_path, expected):
    (tmp_path / "model").write_bytes(train_tokenizer((text for pair in expected for text in pair), 8000))
    return Tokenizer(tmp_path / "model")


def test_any_text_comes_back_exactly_and_never_as_a_special_id(tokenizer):
    rng = random.Random(0)
    parts = [*"▁▁   \t\n\r\0\xa0\ufeff\ufffd▅⁇ﬁ²犬🐕e\u0301", "Kessel", "the", "</s>", "<pad>", "<unk>", "<0x41>"]
    texts = ["".join(rng.choices(parts, k=rng.randrange(8))) for _ in range(3000)]
    encoded = tokenizer.encode(texts)
    assert tokenizer.decode(encoded) == texts
    assert not {PAD, UNK, BOS, EOS} & {index for ids in encoded for index in ids}


def test_a_small_corpus_gets_fewer_pieces_and_the_special_ids_are_fixed(tokenizer):
    assert tokenizer.vocab_size < 1000
    assert tokenizer.pieces([PAD, UNK, BOS, EOS]) == ["<pad>", "<unk>", "<s>", "</s>"]
    assert tokenizer.pieces(tokenizer.encode(["Der Kessel"])[0]) == ["▁Der", "▁Kessel"]


def test_a_vocabulary_smaller_than_the_alphabet_is_refused():
    with pytest.raises(UserError, match=r"data.vocab_size=300 .* above 761"):
        train_tokenizer((chr(0x4E00 + n) for n in range(500)), 300)


def test_a_damaged_model_is_refused(tmp_path):
    (tmp_path / "model").write_text("not a model")
    with pytest.raises(UserError, match="not a sentencepiece model"):
        Tokenizer(tmp_path / "model")
