"""Utilities that are independent of detection: files, the console, errors, hardware and processes."""
