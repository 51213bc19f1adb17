"""The formats in which other programs keep discrete networks: `bif`, `xmlbif`, `hugin`, `xdsl` and `uai`.

A format's module has `read(path)`, which gives the source and its statements, and `write(graph)`, which gives the
text for a graph with no plates. One that can hold evidence has `save(path, graph, evidence)` instead of `write`.

- `builder` checks what a reader has found, and makes statements of it.
- `bif_rows` reads a table of a BIF file at once, if it is written in the usual way.
- `dialects` knows the files in which other libraries depart from a format.
- `tabulate` gives a writer the conditional probability tables of a model.
- `markup` reads and writes XML.
- `identifiers` makes stand-ins for the names that a format cannot spell.
"""
