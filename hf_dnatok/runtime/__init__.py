"""The cache, compiling, and who answers a call until the kernels are compiled."""
