"""Plan a query, run it, and return plain records."""
