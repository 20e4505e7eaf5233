"""The commands. Each takes the fields of its class in `options`, and returns its class in `results`."""
