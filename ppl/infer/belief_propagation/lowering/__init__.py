"""From the model's graph to the arrays that belief propagation takes.

cardinality.py   finds the sums, parities and disjunctions that need no table
grounding.py     the ground factor graph, with those as factors of their own kind
networks.py      computes the tables, and packs all into a `Network`
plain_tables.py  a `Network` as the tables of the textbook's form
"""
