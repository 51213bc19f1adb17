"""The one loop of mean field that NumPy cannot run at once, which is along a chain."""
