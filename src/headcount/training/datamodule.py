"""The loaders. One Lightning batch is one whole update, so a run never stops half-way through accumulating."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import lightning as L
import torch

from headcount.data.batching import Batch, Order, micro_batches
from headcount.data.corpus import Corpus
from headcount.evaluation import scoring_batches


class Update(NamedTuple):
    batches: list[Batch]  # this rank's share, which may be empty
    tokens: int  # real target tokens over all ranks


class Updates:
    """Every update of the run. Its position is the trainer's step, so there is no state to save."""

    def __init__(self, steps: int, start: Callable[[], int], update: Callable[[int], Update]) -> None:
        self.steps, self.start, self.update = steps, start, update

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Update]:
        for step in range(self.start(), self.steps):
            yield self.update(step)

    # Lightning warns about resuming with a loader that lacks these two.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class TranslationData(L.LightningDataModule):
    trainer: L.Trainer

    def __init__(self, corpus: Corpus, config: dict[str, Any]) -> None:
        super().__init__()
        self.corpus, self.settings = corpus, config["trainer"]
        self.order = Order(corpus.train.target.lengths, config["batch_tokens"], config["seed"])

    def update(self, step: int) -> Update:
        pairs, train = self.order[0 if self.settings["one_batch"] else step], self.corpus.train
        share = self.settings["micro_batch_tokens"], self.trainer.global_rank, self.trainer.world_size
        return Update(
            list(micro_batches(train.source, train.target, pairs, *share)), int(self.order.tokens[pairs].sum())
        )

    def train_dataloader(self) -> Updates:
        return Updates(self.settings["max_steps"], lambda: self.trainer.global_step, self.update)

    def val_dataloader(self) -> Updates:
        """The whole set as one item, so that every rank has as many however few sentences there are."""
        share = self.trainer.global_rank, self.trainer.world_size
        whole = Update(list(scoring_batches(self.corpus.val, self.corpus.tokenizer, *share)), 0)
        return Updates(1, lambda: 0, lambda _: whole)

    def transfer_batch_to_device(self, batch: Update, device: torch.device, dataloader_idx: int) -> Update:
        return Update([micro_batch.to(device) for micro_batch in batch.batches], batch.tokens)
