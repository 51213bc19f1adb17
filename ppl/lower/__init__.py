"""IR to what the engines run: a factor graph for elimination, or an ancestral sampler."""
