"""What any part may need of the machine.

- `resources` reads and writes files.
- `threads` shares work between cores. `workers` shares it between processes, and `shipping` packs it for them.
- `guards` reports a lack of memory or of stack as an error of ppl's.
- `latest` remembers a result for as long as the same arrays come again.
- `pickling` has results pickled as plain values.
- `sorting` stands in for a function of NumPy's that is slow to start.
"""
