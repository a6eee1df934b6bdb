"""The layer's formula, rearranged and run in kernels."""
