"""Extra measurements that `diagnostics=[...]` adds to the history."""

import lightning as L

from headcount.data.corpus import Corpus


def diagnostic_callbacks(config: dict, corpus: Corpus) -> list[L.Callback]:
    return []
