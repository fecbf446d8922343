"""Translate a set of sentences, score the result, and store it under the run."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from headcount.data.batching import Batch, micro_batches
from headcount.data.corpus import EvalSet, Ragged
from headcount.data.tokenizer import Tokenizer
from headcount.metrics import Bleu, Chrf, Perplexity
from headcount.model.loss import token_losses
from headcount.model.transformer import Transformer
from headcount.storage import write_bytes, write_json
from headcount.translator import Translator

BATCH_TOKENS = 4096


def scoring_batches(pairs: EvalSet, tokenizer: Tokenizer, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
    source, target = (Ragged.from_lists(tokenizer.encode(side)) for side in (pairs.sources, pairs.references))
    return micro_batches(source, target, np.arange(len(pairs)), BATCH_TOKENS, rank, ranks)


def reference_losses(model: Transformer, batch: Batch) -> Tensor:
    """Each target token's unsmoothed loss, and zero for padding."""
    states_BLD = model.states(batch.source, batch.target)
    return token_losses(states_BLD, model.embeddings.output, batch.labels_BL) * batch.target.real_BL


@dataclass
class Evaluation:
    pairs: EvalSet
    hypotheses: list[str]
    statistics: dict[str, np.ndarray]
    scores: dict[str, Any]

    def save(self, folder: Path) -> None:
        texts = {"sources": self.pairs.sources, "references": self.pairs.references, "hypotheses": self.hypotheses}
        for name, lines in texts.items():
            write_bytes(folder / f"{name}.txt", "".join(f"{line}\n" for line in lines).encode())
        packed = io.BytesIO()
        np.savez_compressed(packed, allow_pickle=False, **self.statistics)
        write_bytes(folder / "statistics.npz", packed.getvalue())
        write_json(folder / "scores.json", self.scores)


def evaluate(translator: Translator, pairs: EvalSet, bleu_tokenize: str, rank: int = 0, ranks: int = 1) -> Evaluation:
    """With several ranks, each does a share of the sentences and all get the whole result."""
    model = translator.model.eval()
    sources, references = translator.encode(pairs.sources), translator.encode(pairs.references)
    mine = translator.decode(sources[rank::ranks])
    nll = torch.zeros(len(pairs), dtype=torch.float64, device=model.device)
    with torch.inference_mode():
        for batch in scoring_batches(pairs, translator.tokenizer, rank, ranks):
            batch = batch.to(model.device)
            losses = reference_losses(model, batch).double()
            nll.index_add_(0, batch.target.sentences_BL.clamp(min=0).flatten(), losses.flatten())
    shares = [mine] * ranks
    if ranks > 1:
        dist.all_gather_object(shares, mine)
        dist.all_reduce(nll)
    found = [shares[index % ranks][index // ranks] for index in range(len(pairs))]

    hypotheses, tokens = translator.text(found), torch.tensor([len(ids) + 1 for ids in references])
    bleu, chrf = Bleu(bleu_tokenize, sync_on_compute=False), Chrf(sync_on_compute=False)
    perplexity = Perplexity(sync_on_compute=False)
    bleu.update(hypotheses, pairs.references)
    chrf.update(hypotheses, pairs.references)
    perplexity.update(nll.cpu(), tokens)
    statistics = {
        "bleu": bleu.statistics.numpy(),
        "chrf": chrf.statistics.numpy(),
        "nll": nll.cpu().numpy(),
        "tokens": tokens.numpy(),
        "source_words": np.array([len(source.split()) for source in pairs.sources]),
    }
    scores = {
        "bleu": bleu.compute().item(),
        "chrf": chrf.compute().item(),
        "perplexity": perplexity.compute().item(),
        "signature": bleu.signature,
        "sentences": len(pairs),
        "capped": sum(hypothesis.capped for hypothesis in found),
        "set": pairs.name,
        "set_hash": pairs.fingerprint,
        "tokenizer_hash": translator.tokenizer.fingerprint,
        "search": translator.search,
    }
    return Evaluation(pairs, hypotheses, statistics, scores)
