"""Speed beside the specialised tools. Run `python -m benchmarks`; docs/benchmarks.md has the method."""
