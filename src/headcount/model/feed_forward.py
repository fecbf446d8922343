"""Position-wise feed-forward networks (section 3.3)."""

import torch.nn.functional as F
from torch import Tensor, nn

from headcount.model.dropout import Dropout
from headcount.model.linear import Linear


class Relu(nn.Module):
    """Equation 2: max(0, xW₁ + b₁)W₂ + b₂."""

    def __init__(self, d_model: int, d_ff: int, rate: float) -> None:
        super().__init__()
        self.w_1, self.w_2, self.dropout = Linear(d_model, d_ff), Linear(d_ff, d_model), Dropout(rate)

    def hidden(self, x_BLD: Tensor) -> Tensor:
        return F.relu(self.w_1(x_BLD))

    def forward(self, x_BLD: Tensor) -> Tensor:
        return self.w_2(self.dropout(self.hidden(x_BLD)))


class Gelu(Relu):
    """Hendrycks and Gimpel 2016."""

    def hidden(self, x_BLD: Tensor) -> Tensor:
        return F.gelu(self.w_1(x_BLD))


class Swiglu(Relu):
    """Swish(xW₁) ⊗ xV, at two thirds of d_ff so that three matrices weigh what two did (Shazeer 2020)."""

    def __init__(self, d_model: int, d_ff: int, rate: float) -> None:
        super().__init__(d_model, round(2 * d_ff / 3), rate)
        self.v = Linear(d_model, self.w_1.out_features)

    def hidden(self, x_BLD: Tensor) -> Tensor:
        return F.silu(self.w_1(x_BLD)) * self.v(x_BLD)
