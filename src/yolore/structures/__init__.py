"""Data types shared by all packages. Only `boxes` and `tensors` import PyTorch."""
