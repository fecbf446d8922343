"""A trained model with its tokenizer and decoding settings: text in, text out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from headcount.assembly import MODEL_KEYS, build_model
from headcount.config.variants import make_importable, outside_targets
from headcount.data.text import one_line
from headcount.data.tokenizer import EOS, Tokenizer
from headcount.errors import UserError
from headcount.hardware import best_accelerator, one_thread_each
from headcount.limits import MAX_INPUT_PIECES, MAX_POSITIONS
from headcount.model.cache import Cache
from headcount.model.rows import Rows
from headcount.model.transformer import Transformer
from headcount.runs import RunFolder
from headcount.search import LENGTH_PENALTIES, Hypothesis, beam_search
from headcount.storage import check_format, read_json

# A batch holds at most this many hypotheses, and this many source tokens summed over them.
BATCH_LIMITS = {"cpu": (512, 16_384), "cuda": (4096, 131_072)}


class CachedDecoder:
    """The model as the search's step function."""

    def __init__(self, model: Transformer, source: Rows) -> None:
        self.model, self.source = model, source
        self.memory_BSD, self.cache, self.position = model.encode(source), Cache(), 0

    def step(self, ids_BW: Tensor) -> Tensor:
        sentences_BW = self.source.sentences_BL[:, :1].expand_as(ids_BW)
        target = Rows(ids_BW, torch.full_like(ids_BW, self.position), sentences_BW)
        self.position += 1
        logits_BWC = self.model.logits(self.model.decode(target, self.memory_BSD, self.source, self.cache))
        return torch.log_softmax(logits_BWC, -1, out=logits_BWC)

    def select(self, sentences_B: Tensor, parents_BW: Tensor) -> None:
        self.cache.select(sentences_B, parents_BW)
        if len(sentences_B) < len(self.memory_BSD):
            self.source, self.memory_BSD = self.source.select(sentences_B), self.memory_BSD.index_select(0, sentences_B)


@dataclass
class Translator:
    model: Transformer
    tokenizer: Tokenizer
    search: dict[str, Any]  # the `search` part of a config

    def translate(self, sentences: Sequence[str]) -> list[str]:
        """One line for each sentence. A blank one stays blank."""
        if isinstance(sentences, str):
            raise TypeError("translate takes a list of sentences, not one string")
        return self.text(self.decode(self.encode(sentences)))

    def encode(self, sentences: Sequence[str], first_line: int = 1) -> list[list[int]]:
        encoded = self.tokenizer.encode([one_line(sentence) for sentence in sentences])
        for line, ids in enumerate(encoded, first_line):
            if len(ids) > MAX_INPUT_PIECES:
                raise UserError(
                    f"line {line} has {len(ids):,} pieces and the limit is {MAX_INPUT_PIECES:,}; "
                    "put one sentence on each line"
                )
        return encoded

    def text(self, hypotheses: list[Hypothesis]) -> list[str]:
        return [one_line(line) for line in self.tokenizer.decode([hypothesis.ids for hypothesis in hypotheses])]

    def decode(self, sources: list[list[int]]) -> list[Hypothesis]:
        self.model.eval()
        found = [Hypothesis([], 0.0, False)] * len(sources)
        batches = list(self.batches(sources))
        with one_thread_each(len(batches) if self.model.device.type == "cpu" else 1) as each:
            results = each(self.decode_batch, ([sources[index] for index in batch] for batch in batches))
            for index, hypothesis in zip(chain(*batches), chain.from_iterable(results), strict=True):
                found[index] = hypothesis
        return found

    @torch.inference_mode()
    def decode_batch(self, sources: list[list[int]]) -> list[Hypothesis]:
        search, device = self.search, self.model.device
        limits = [min(int(search["max_ratio"] * len(ids)) + search["max_extra"], MAX_POSITIONS - 1) for ids in sources]
        penalty = LENGTH_PENALTIES[search["length_penalty"]]
        decoder = CachedDecoder(self.model, Rows.padded([[*ids, EOS] for ids in sources], device))
        limits_B = torch.tensor(limits, device=device)
        return beam_search(decoder, limits_B, search["beam"], lambda length: penalty(length) ** search["alpha"])

    def batches(self, sources: list[list[int]]) -> Iterator[list[int]]:
        """Indices of the sentences that are not blank, grouped by length."""
        hypotheses, tokens = BATCH_LIMITS.get(self.model.device.type, BATCH_LIMITS["cpu"])
        order = sorted((index for index, ids in enumerate(sources) if ids), key=lambda index: -len(sources[index]))
        start = 0
        while start < len(order):
            size = max(1, min(hypotheses, tokens // len(sources[order[start]])) // self.search["beam"])
            yield order[start : start + size]
            start += size


def load(run: str | Path, *, trust: bool = False, device: str | torch.device | None = None) -> Translator:
    """A finished run. `trust` lets it import the outside code that its model names."""
    folder = RunFolder.finished(run)
    config = read_json(folder.config)["config"]
    if outside := list(outside_targets([config[key] for key in MODEL_KEYS])):
        if not trust:
            raise UserError(f"{run} uses outside code ({outside[0]}); pass --trust (trust=True in Python) to run it")
        make_importable(folder.code.resolve())
        make_importable(Path.cwd())
    tokenizer = Tokenizer(folder.tokenizer)
    precision = torch.float64 if config["trainer"]["precision"] == "64-true" else torch.float32
    with torch.random.fork_rng(devices=[]):
        model = build_model(config, tokenizer.vocab_size).to(precision)
    try:
        with safe_open(folder.weights, "pt") as file:
            check_format((file.metadata() or {}).get("format"), folder.weights)
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118 (not a dict)
    except (SafetensorError, RuntimeError) as error:
        raise UserError(f"{folder.weights} is damaged or is another model's: {str(error).splitlines()[0]}") from None
    return Translator(model.to(device or best_accelerator()).eval(), tokenizer, config["search"])
