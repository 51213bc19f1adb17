"""Text to syntax tree and back. Nothing here knows what a model means.

- `tree` has the nodes.
- `parser` builds them, from tokens that `tokens` has prepared, by the `tables` of the grammar.
- `superscripts` prepares the tokens of `w^T x` and `σ²`.
- `hints` puts a syntax error into words. `blackboard_slips` knows a lecture's, and `mending` rewrites a line.
- `printer` writes them as text, and `editing` does so within a user's own layout.
"""
