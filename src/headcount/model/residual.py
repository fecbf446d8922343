"""What goes around each sublayer (section 3.1): the residual connection, dropout and normalisation."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headcount.model.dropout import Dropout

Sublayer = Callable[[Tensor], Tensor]


class LayerNorm(nn.LayerNorm):
    """Ba et al. 2016."""

    def __init__(self, d_model: int, eps: float) -> None:
        super().__init__(d_model, eps)


class RmsNorm(nn.Module):
    """LayerNorm with neither centring nor bias (Zhang and Sennrich 2019)."""

    def __init__(self, d_model: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(d_model))
        self.eps = eps

    def forward(self, x_BLD: Tensor) -> Tensor:
        with torch.autocast(x_BLD.device.type, enabled=False):
            return F.rms_norm(x_BLD.to(self.weight.dtype), self.weight.shape, self.weight, self.eps).to(x_BLD.dtype)


class Add(nn.Module):
    """The residual connection (He et al. 2016)."""

    def forward(self, x_BLD: Tensor, update_BLD: Tensor) -> Tensor:
        return x_BLD + update_BLD


class Replace(nn.Module):
    """No residual connection."""

    def forward(self, x_BLD: Tensor, update_BLD: Tensor) -> Tensor:
        return update_BLD


class Residual(nn.Module):
    """Wraps one sublayer, and also says what ends the stack, so that the two cannot disagree."""

    def __init__(self, norm: Callable[[], nn.Module], join: nn.Module, rate: float) -> None:
        super().__init__()
        self.norm, self.join, self.dropout = norm(), join, Dropout(rate)

    def forward(self, x_BLD: Tensor, sublayer: Sublayer) -> Tensor:
        raise NotImplementedError

    def final_norm(self, norm: Callable[[], nn.Module]) -> nn.Module:
        return nn.Identity()


class PostNorm(Residual):
    """LayerNorm(x + Dropout(Sublayer(x))), as in the paper."""

    def forward(self, x_BLD: Tensor, sublayer: Sublayer) -> Tensor:
        return self.norm(self.join(x_BLD, self.dropout(sublayer(x_BLD))))


class PreNorm(Residual):
    """x + Dropout(Sublayer(LayerNorm(x))), and one more norm after the last layer (Xiong et al. 2020)."""

    def forward(self, x_BLD: Tensor, sublayer: Sublayer) -> Tensor:
        return self.join(x_BLD, self.dropout(sublayer(self.norm(x_BLD))))

    def final_norm(self, norm: Callable[[], nn.Module]) -> nn.Module:
        return norm()
