"""One lossless sentencepiece BPE model for both languages."""

import hashlib
import io
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import sentencepiece

from headcount.errors import UserError

PAD, UNK, BOS, EOS = 0, 1, 2, 3

# sentencepiece writes a space as this character, and so cannot tell the two apart by itself.
_SPACE_MARK = "\u2581"


class Tokenizer:
    def __init__(self, path: Path | str) -> None:
        try:
            self._model = sentencepiece.SentencePieceProcessor(model_file=str(path))
        except (OSError, RuntimeError, ValueError):
            raise UserError(f"{path} is missing or is not a sentencepiece model") from None
        self.vocab_size: int = self._model.vocab_size()

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Ids without BOS or EOS."""
        encoded = self._model.encode(sentences)
        for index, sentence in enumerate(sentences):
            if _SPACE_MARK in sentence:
                encoded[index] = self._encode_around_marks(sentence)
        return encoded

    def _encode_around_marks(self, sentence: str) -> list[int]:
        mark = [self._model.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()]
        first, *rest = sentence.split(_SPACE_MARK)
        ids = self._model.encode(first)
        for part in rest:
            # Every text gains a leading space. A line feed merges with nothing, so both can be cut off again.
            ids += mark + self._model.encode("\n" + part)[2:]
        return ids

    def decode(self, sentences: list[list[int]]) -> list[str]:
        return [self._model.decode(ids) if len(ids) else "" for ids in sentences]

    def pieces(self, ids: list[int]) -> list[str]:
        return [self._model.id_to_piece(int(index)) for index in ids]

    @cached_property
    def fingerprint(self) -> str:
        """Of the pieces in merge order. The file's bytes also hold trainer settings that change nothing."""
        return hashlib.sha256("\n".join(self.pieces(list(range(self.vocab_size)))).encode()).hexdigest()[:12]


def train_tokenizer(sentences: Iterator[str], vocab_size: int) -> bytes:
    """A model of `vocab_size` pieces, or fewer if every word is already one piece."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences,
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            # The rarest characters are spelt in bytes, as are those never seen.
            character_coverage=0.99999,
            byte_fallback=True,
            pad_id=PAD,
            unk_id=UNK,
            bos_id=BOS,
            eos_id=EOS,
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"data.vocab_size={vocab_size} cannot hold this corpus's characters; set it well above {needed[1]}"
            ) from None
        raise
    return model.getvalue()
