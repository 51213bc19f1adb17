"""Make a problem simpler, once the exact methods have declined it as it stands.

`idle_lines.py` drops the lines that define no cell. `parts.py` finds the independent parts, and `apart.py` plans them
one by one and puts their results together. `unasked.py` checks the parts that a query does not read.
`contexts.py` conditions on a switch, given which the graph is sparse, and `mixing.py` mixes those answers.
`stacking.py` makes plates of a field that has very many lines, before any method is asked.
For NUTS, `like_lines.py` finds the lines that are alike, and `rolling.py` makes plates of them.
"""
