import pytest
import torch

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.data.corpus import EvalSet
from headcount.data.tokenizer import Tokenizer, train_tokenizer
from headcount.translator import Translator


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """Each of the letters a to h is one piece."""
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.model"
    path.write_bytes(train_tokenizer(iter(["a b c d e f g h", "一只狗"] * 20), 300))
    return Tokenizer(path)


@pytest.fixture
def untrained(tokenizer):
    def build(*overrides):
        config = compose(["model=micro", "model.d_model=16", "model.d_ff=8", "init=xavier", *overrides])
        torch.manual_seed(0)
        return Translator(build_model(config, tokenizer.vocab_size).double().eval(), tokenizer, config["search"])

    return build


@pytest.fixture
def pairs():
    return EvalSet("val", ["a b c d e", "f g", "h a c e g b d"], ["c a", "b d f h a c", "g e e"])
