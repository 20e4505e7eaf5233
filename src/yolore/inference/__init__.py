"""Inference: media sources, preprocessing, runtimes, suppression, tracking and results."""
