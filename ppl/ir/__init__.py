"""The plated DAG: domains, scalar expressions over indexes, nodes, and passes over them."""
