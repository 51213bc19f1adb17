"""Independence, read off the graph of a model's cells.

- `cells` unrolls the plates, and finds the cells that each cell reads.
- `blocks` splits the unknown cells into those that are independent given the evidence.
- `contexts` leaves out the reads that known values make irrelevant: context-specific independence.
- `cell_graphs` gives the cells to networkx, as a DAG, a Markov net, a chain graph or a factor graph.
- `separation` answers a question about independence, by the search in `ppl.graphs.separation`.
"""
