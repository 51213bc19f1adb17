"""Numerical engines: arrays in, arrays out. They know nothing of the language."""
