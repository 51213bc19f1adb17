"""The jumps between peaks, on plain arrays. They know nothing of the language."""
