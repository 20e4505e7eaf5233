"""Weight updates: the optimiser, its schedule, weight averaging and loss scaling."""
