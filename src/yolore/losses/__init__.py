"""Distillation losses. Each is a frozen dataclass whose fields are its settings.

A loss is called with the `student` and `teacher` outputs, on the same classes and anchors, and the `batch`.
It returns scalars by name, with their gains applied.
Shapes use B for images, A for anchors and C for classes.
"""
