"""Collapsed Gibbs sampling on plain arrays. It knows nothing of the language."""
