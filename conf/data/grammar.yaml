# A generated language pair with reordering, agreement and nested clauses. It needs no download.
name: grammar
