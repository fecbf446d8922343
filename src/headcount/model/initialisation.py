"""How the linear layers start. The paper does not say. A choice is called on every `nn.Linear`; biases start at 0."""

import math
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass
class Initialisation:
    d_model: int

    def __call__(self, weight: Tensor) -> None:
        raise NotImplementedError


class Xavier(Initialisation):
    """Glorot and Bengio 2010."""

    def __call__(self, weight: Tensor) -> None:
        nn.init.xavier_uniform_(weight)


class Small(Initialisation):
    """Every matrix at the scale that Xavier gives a feed-forward layer of 4 × d_model (Nguyen and Salazar 2019)."""

    def __call__(self, weight: Tensor) -> None:
        nn.init.normal_(weight, std=math.sqrt(2 / (5 * self.d_model)))


@dataclass
class Normal(Initialisation):
    """A fixed standard deviation, as in GPT and BERT."""

    std: float

    def __post_init__(self) -> None:
        if not self.std > 0:
            raise ValueError(f"the initial standard deviation must be above 0, not {self.std}")

    def __call__(self, weight: Tensor) -> None:
        nn.init.normal_(weight, std=self.std)
