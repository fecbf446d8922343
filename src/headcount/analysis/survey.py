"""One row for each head."""

import pandas as pd

from headcount.analysis.behaviour import behaviours
from headcount.analysis.importance import importance
from headcount.data.corpus import EvalSet
from headcount.observation import list_heads
from headcount.translator import Translator


def survey(translator: Translator, pairs: EvalSet) -> pd.DataFrame:
    heads, habits = list_heads(translator.model), behaviours(translator, pairs)
    gradient, scaled = importance(translator, pairs)
    table = pd.DataFrame(heads).assign(importance=scaled, gradient=gradient).join(pd.DataFrame(habits))
    roles = [habit.role(head.site) for head, habit in zip(heads, habits, strict=True)]
    return table.astype({"mirror_offset": "Int64", "mirror_share": float}).assign(role=roles)
