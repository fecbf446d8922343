"""The Transformer and its variants, in torch alone.

Tensor names end in their shape: B rows in the batch, L query length, S key length, D model width, H heads,
K key size, V value size.
"""
