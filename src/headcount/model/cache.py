"""What the decoder remembers between steps.

A row holds one sentence's W hypotheses, and each step fills a slot for each of them. A hypothesis sees the slots of its
ancestors, so following the search reorders a mask and copies no history. Shapes: S slots filled so far.
"""

from collections.abc import Hashable

import torch
import torch.nn.functional as F
from torch import Tensor

SPARE_STEPS = 8


class Cache:
    """Layers store tensors under keys of their own, usually `(self, "name")`."""

    def __init__(self) -> None:
        self.states: dict[Hashable, Tensor] = {}  # [B, W, ...], which a hypothesis inherits from its parent
        self.source: dict[Hashable, Tensor] = {}  # [B, ...], which a sentence's hypotheses share
        self.slots: dict[Hashable, Tensor] = {}  # [B, room, ...], filled by `append`
        self.ancestors_BWS = torch.empty(0)  # the slots that each hypothesis came through, its newest included
        self.room = 0

    def begin_step(self, ids_BW: Tensor) -> None:
        B, W = ids_BW.shape
        if not self.room:
            self.ancestors_BWS = ids_BW.new_empty(B, W, 0, dtype=torch.bool)
        if self.ancestors_BWS.size(2) + W > self.room:
            self.make_room()
        own_BWW = torch.eye(W, dtype=torch.bool, device=ids_BW.device).expand(B, W, W)
        self.ancestors_BWS = torch.cat([self.ancestors_BWS, own_BWW], 2)

    def append(self, key: Hashable, new: Tensor, dim: int) -> Tensor:
        """Every slot stored under `key` so far, with this step's at the end of `dim`."""
        (B, W, S), new = self.ancestors_BWS.shape, new.transpose(1, dim)
        if key not in self.slots:
            self.slots[key] = new.new_empty(B, self.room, *new.shape[2:])
        self.slots[key][:, S - W : S] = new
        return self.slots[key][:, :S].transpose(1, dim)

    def make_room(self) -> None:
        """Most slots soon have no descendants. Dropping them keeps a wide beam's attention short."""
        B, W, _ = self.ancestors_BWS.shape
        needed_BS = self.ancestors_BWS.any(1)
        kept_BS = needed_BS.argsort(dim=1, descending=True, stable=True)[:, : int(needed_BS.sum(1).max())]
        self.ancestors_BWS = self.ancestors_BWS.take_along_dim(kept_BS[:, None], 2)
        starts_B1 = self.room * torch.arange(B, device=kept_BS.device)[:, None]
        self.room = kept_BS.size(1) + max(kept_BS.size(1), SPARE_STEPS * W)
        origins = (starts_B1 + F.pad(kept_BS, (0, self.room - kept_BS.size(1)))).flatten()
        self.slots = {
            key: slots.flatten(0, 1).index_select(0, origins).unflatten(0, (B, -1)) for key, slots in self.slots.items()
        }

    def select(self, sentences_B: Tensor, parents_BW: Tensor) -> None:
        """Follow the search as it keeps these sentences, and these hypotheses of each."""
        if (B := len(sentences_B)) < len(self.ancestors_BWS):
            moved = (sentences_B != torch.arange(B, device=sentences_B.device)).nonzero()[:, 0]
            origins = sentences_B[moved]
            for stored in (self.source, self.slots):
                stored |= {key: x.index_copy_(0, moved, x.index_select(0, origins))[:B] for key, x in stored.items()}
        parents = sentences_B[:, None], parents_BW
        self.ancestors_BWS = self.ancestors_BWS[parents]
        self.states = {key: state[parents] for key, state in self.states.items()}
