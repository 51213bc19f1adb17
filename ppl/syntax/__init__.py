"""Text to syntax tree and back. Nothing here knows what a model means."""
