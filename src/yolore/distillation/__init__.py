"""Distillation of teachers into a smaller student: the methods, the student search and the pipeline."""
