"""The maximum flow of a network, and with it the minimum cut."""
