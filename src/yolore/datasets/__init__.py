"""Reading data sets and images. This package uses NumPy and does not import PyTorch."""
