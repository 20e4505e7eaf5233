"""The implementation of `scripts/gpu-check`. It must run from a checkout on Python 3.12."""
