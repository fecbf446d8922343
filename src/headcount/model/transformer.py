"""The encoder-decoder of Figure 1 (section 3.1)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from headcount.model.attention import CrossAttention, Site
from headcount.model.cache import Cache
from headcount.model.context import Context
from headcount.model.dropout import Dropout
from headcount.model.embeddings import Tied
from headcount.model.linear import linear
from headcount.model.positions import Positions, StackShape
from headcount.model.residual import Residual
from headcount.model.rows import Rows


@dataclass(frozen=True)
class Architecture:
    """The sizes, and a maker for each part that has variants."""

    encoder_layers: int
    decoder_layers: int
    encoder: Site
    decoder: Site
    cross: Site
    embedding_dropout: float
    embeddings: Callable[[], Tied]
    positions: Callable[[StackShape], Positions]
    mixer: Callable[[Site], nn.Module]
    feed_forward: Callable[[], nn.Module]
    residual: Callable[[], Residual]
    normalizer: Callable[[], nn.Module]
    initialise: Callable[[Tensor], None]


class EncoderLayer(nn.Module):
    def __init__(self, parts: Architecture) -> None:
        super().__init__()
        self.mixer = parts.mixer(parts.encoder)
        self.feed_forward = parts.feed_forward()
        self.around = nn.ModuleList(parts.residual() for _ in range(2))

    def forward(self, x_BLD: Tensor, context: Context) -> Tensor:
        x_BLD = self.around[0](x_BLD, lambda x: self.mixer(x, context))
        return self.around[1](x_BLD, self.feed_forward)


class DecoderLayer(nn.Module):
    def __init__(self, parts: Architecture) -> None:
        super().__init__()
        self.mixer = parts.mixer(parts.decoder)
        self.cross = CrossAttention(parts.cross)
        self.feed_forward = parts.feed_forward()
        self.around = nn.ModuleList(parts.residual() for _ in range(3))

    def forward(self, x_BLD: Tensor, context: Context, memory_BSD: Tensor, cross_context: Context) -> Tensor:
        x_BLD = self.around[0](x_BLD, lambda x: self.mixer(x, context))
        x_BLD = self.around[1](x_BLD, lambda x: self.cross(x, memory_BSD, cross_context))
        return self.around[2](x_BLD, self.feed_forward)


class Stack(nn.Module):
    def __init__(self, parts: Architecture, site: Site, layers: list[nn.Module]) -> None:
        super().__init__()
        self.positions = parts.positions(StackShape(site.d_model, site.heads, site.d_k, site.causal))
        self.dropout = Dropout(parts.embedding_dropout)
        self.layers = nn.ModuleList(layers)
        self.norm = parts.residual().final_norm(parts.normalizer)

    def forward(self, embedded_BLD: Tensor, context: Context, *cross: Tensor | Context) -> Tensor:
        x_BLD = self.positions.embed(embedded_BLD, context.queries.positions_BL)
        if x_BLD.is_cpu:
            # A CPU's autocast would otherwise convert the residual stream on the way into and out of every sublayer.
            x_BLD = x_BLD.to(context.dtype)
        x_BLD = self.dropout(x_BLD)
        for layer in self.layers:
            x_BLD = layer(x_BLD, context, *cross)
        return self.norm(x_BLD)


class Transformer(nn.Module):
    def __init__(self, parts: Architecture) -> None:
        super().__init__()
        self.embeddings = parts.embeddings()
        self.encoder = Stack(parts, parts.encoder, [EncoderLayer(parts) for _ in range(parts.encoder_layers)])
        self.decoder = Stack(parts, parts.decoder, [DecoderLayer(parts) for _ in range(parts.decoder_layers)])
        for module in self.modules():
            if isinstance(module, nn.Linear):
                parts.initialise(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, source: Rows, target: Rows) -> Tensor:
        """The logits of the token after each target token."""
        return self.logits(self.states(source, target))

    def states(self, source: Rows, target: Rows) -> Tensor:
        """The decoder's output at each target token."""
        return self.decode(target, self.encode(source), source)

    def encode(self, source: Rows) -> Tensor:
        context = Context(source, source, self.compute_dtype, positions=self.encoder.positions)
        return self.encoder(self.embeddings.embed_source(source.ids_BL), context)

    def decode(self, target: Rows, memory_BSD: Tensor, source: Rows, cache: Cache | None = None) -> Tensor:
        """With a cache, `target` holds only the new tokens: in each row, one for each of a sentence's hypotheses."""
        seen = target
        if cache is not None:
            cache.begin_step(target.ids_BL)
            seen = Rows(*(cache.append(name, field, dim=1) for name, field in target._asdict().items()))
        context = Context(target, seen, self.compute_dtype, True, self.decoder.positions, cache)
        cross_context = Context(target, source, self.compute_dtype, cache=cache)
        return self.decoder(self.embeddings.embed_target(target.ids_BL), context, memory_BSD, cross_context)

    def logits(self, states_BLD: Tensor) -> Tensor:
        return linear(states_BLD, self.embeddings.output)

    @property
    def device(self) -> torch.device:
        return self.embeddings.output.device

    @property
    def compute_dtype(self) -> torch.dtype:
        if torch.is_autocast_enabled(self.device.type):
            return torch.get_autocast_dtype(self.device.type)
        return self.embeddings.output.dtype
