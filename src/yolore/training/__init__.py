"""The training loop. It runs a `Stage`: a student, its data, a config, loss terms and hooks."""
