"""Negatives for a branch: synthetic images, hard-negative mining and the background loss."""
