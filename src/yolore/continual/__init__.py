"""Class-incremental learning: the plan of an extension, its methods, and their evaluation."""
