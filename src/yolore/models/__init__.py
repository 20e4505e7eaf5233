"""Blocks, layer graphs, heads with their supervised losses, and one specification per model family."""
