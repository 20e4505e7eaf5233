"""Reads and writes Ultralytics checkpoints without Ultralytics being installed."""
