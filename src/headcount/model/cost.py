"""What a model costs to store and to train."""

from torch import nn

from headcount.model.attention import Attention, CrossAttention
from headcount.model.transformer import Transformer


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def layer_matrices(model: Transformer) -> list[nn.Parameter]:
    """The weights that multiply activations inside the layers."""
    return [weight for stack in (model.encoder, model.decoder) for weight in matrices(stack.layers)]


def matrices(module: nn.Module) -> list[nn.Parameter]:
    owners = (owner for owner in module.modules() if isinstance(owner, nn.Linear | nn.RNNBase))
    return [weight for owner in owners for weight in owner.parameters(recurse=False) if weight.dim() == 2]


def flops_per_token(model: Transformer, source_length: float, target_length: float) -> float:
    """Matrix products, forward and backward, for each target token of a pair of these lengths. Masks save nothing."""

    def size(module: nn.Module) -> int:
        return sum(weight.numel() for weight in matrices(module))

    products = size(model.encoder) * source_length
    products += (size(model.decoder) + model.embeddings.output.numel()) * target_length
    for stack, length in ((model.encoder, source_length), (model.decoder, target_length)):
        for attention in (module for module in stack.modules() if isinstance(module, Attention)):
            keys = source_length if isinstance(attention, CrossAttention) else length
            products += attention.site.heads * (attention.site.d_k + attention.site.d_v) * length * keys
            # Keys and values are projected once for each key, not for each query.
            products += (size(attention.w_k) + size(attention.w_v)) * (keys - length)
    return 6 * products / target_length
