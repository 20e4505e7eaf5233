"""Run directories: their creation and locking, their saved settings and inputs, and the stage runner."""
