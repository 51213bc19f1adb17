"""Text to syntax tree and back. Nothing here knows what a model means.

- `tree` has the nodes.
- `parser` builds them, from tokens that `tokens` has prepared, by the `tables` of the grammar.
- `hints` puts a syntax error into words.
- `printer` writes them as text, and `editing` does so within a user's own layout.
"""
