"""Every plain setting, with its type. A value that is MISSING here comes from `model=` or `recipe=`."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from headcount.data.config import DataConfig

SITES = ("encoder", "decoder", "cross")


@dataclass
class SiteConfig:
    """Whatever is unset follows the shared value."""

    heads: int | None = None
    kv_heads: int | None = None
    d_k: int | None = None
    d_v: int | None = None
    score: Any = None


@dataclass
class ModelConfig:
    layers: int = MISSING
    decoder_layers: int | None = None
    d_model: int = MISSING
    d_ff: int = MISSING
    heads: int = MISSING
    kv_heads: int | None = None
    d_k: int | None = None
    d_v: int | None = None
    encoder: SiteConfig = field(default_factory=SiteConfig)
    decoder: SiteConfig = field(default_factory=SiteConfig)
    cross: SiteConfig = field(default_factory=SiteConfig)
    dropout: float = MISSING
    embedding_dropout: float | None = None
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0


@dataclass
class TrainerConfig:
    max_steps: int | None = None
    max_epochs: float | None = None
    precision: str = "auto"
    gradient_clip: float | None = None
    validations: int = 10
    one_batch: bool = False
    profile: bool = False
    accelerator: str = "auto"
    devices: int = 1
    num_nodes: int = 1
    threads: int | None = None
    micro_batch_tokens: int = 8192
    checkpoint_seconds: float = 300.0
    compile: bool = False


@dataclass
class AveragingConfig:
    checkpoints: int = 1
    interval: float = 0.02


@dataclass
class SearchConfig:
    beam: int = 4
    length_penalty: str = "length"
    alpha: float = 1.0
    max_ratio: float = 1.5
    max_extra: int = 50


@dataclass
class WandbConfig:
    project: str = "headcount"
    entity: str | None = None
    mode: str = "auto"


@dataclass
class LauncherConfig:
    name: str = "local"
    runs_at_once: int | None = None
    slurm: dict[str, Any] = field(default_factory=dict)


@dataclass
class Config:
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    attention: Any = MISSING
    positions: Any = MISSING
    norm: Any = MISSING
    normalizer: Any = MISSING
    residual: Any = MISSING
    activation: Any = MISSING
    embeddings: Any = MISSING
    mixer: Any = MISSING
    init: Any = MISSING
    optimizer: Any = MISSING
    schedule: Any = MISSING
    batch_tokens: int = MISSING
    label_smoothing: float = MISSING
    seed: int = 1
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    averaging: AveragingConfig = field(default_factory=AveragingConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    diagnostics: list[str] = field(default_factory=list)
    callbacks: Any = field(default_factory=dict)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    launcher: LauncherConfig = field(default_factory=LauncherConfig)
    out: str = "runs"
