"""Metrics of detections against labels, and latency measurement. This package does not import PyTorch."""
