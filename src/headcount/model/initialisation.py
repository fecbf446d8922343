"""How the linear layers start. The paper does not say. Each choice is called on every `nn.Linear`; biases start at 0."""

import math
from dataclasses import dataclass

from torch import Tensor, nn


class Xavier:
    """Glorot and Bengio 2010."""

    def __call__(self, weight: Tensor) -> None:
        nn.init.xavier_uniform_(weight)


class Small:
    """Every matrix at the scale that Xavier gives a feed-forward layer of 4 × d_model (Nguyen and Salazar 2019)."""

    def __call__(self, weight: Tensor) -> None:
        nn.init.normal_(weight, std=math.sqrt(2 / (5 * min(weight.shape))))


@dataclass
class Normal:
    """A fixed standard deviation, as in GPT and BERT."""

    std: float

    def __call__(self, weight: Tensor) -> None:
        nn.init.normal_(weight, std=self.std)
