"""Teachers and pseudo-labelling, shared by `extend`, `distill` and `label`.

This module and `pseudo_labels` do not import PyTorch.
"""
