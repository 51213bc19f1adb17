"""IR expressions as LLVM functions, for the loops that NumPy cannot run at once."""
