"""Who may see whom. One context serves all the layers of a stack, so the logits' bias is built once."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from headcount.model.cache import Cache
from headcount.model.positions import Positions
from headcount.model.rows import Rows


@dataclass
class Context:
    queries: Rows
    keys: Rows  # the queries and the cache's earlier slots; in cross-attention, the source
    dtype: torch.dtype
    causal: bool = False
    positions: Positions | None = None  # None in cross-attention
    cache: Cache | None = None
    derived: dict[object, "Context"] = field(default_factory=dict, init=False)  # for a mixer's own views of this one
    radius: int | None = None  # how far a query sees; None is the whole sentence
    _bias_BHLS: Tensor | None = field(default=None, init=False)  # torch.compile cannot trace `cached_property`

    @property
    def offsets_BLS(self) -> Tensor:
        """The key's position minus the query's."""
        return self.keys.positions_BL[:, None, :] - self.queries.positions_BL[:, :, None]

    @property
    def visible_BLS(self) -> Tensor:
        visible_BLS = self.queries.sentences_BL[:, :, None] == self.keys.sentences_BL[:, None, :]
        if self.causal and self.cache is not None:
            visible_BLS &= self.cache.ancestors_BWS
        elif self.causal:
            visible_BLS &= self.keys.positions_BL[:, None, :] <= self.queries.positions_BL[:, :, None]
        if self.radius is not None:
            visible_BLS &= self.offsets_BLS.abs() <= self.radius
        # Padding may find no padding among the keys, and a softmax over nothing is NaN. Its output is never read.
        visible_BLS[:, :, 0] |= ~self.queries.real_BL
        return visible_BLS

    @property
    def bias_BHLS(self) -> Tensor:
        """What is added to the logits: minus infinity where a key is hidden (section 3.2.3), and any position bias."""
        if self._bias_BHLS is None:
            visible_B1LS = self.visible_BLS[:, None]
            if self.positions is not None and self.positions.has("bias"):
                bias_BHLS = self.positions.bias(self.offsets_BLS).to(self.dtype)
            else:
                bias_BHLS = visible_B1LS.new_zeros((), dtype=self.dtype)
            self._bias_BHLS = torch.where(visible_B1LS, bias_BHLS, -torch.inf)
        return self._bias_BHLS
