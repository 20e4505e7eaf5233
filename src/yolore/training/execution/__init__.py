"""Execution of training steps on a device: precision, batch size, compilation and CUDA graphs."""
