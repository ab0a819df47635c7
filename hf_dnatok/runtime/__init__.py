"""Compile the kernels, cache them on disk, and choose who answers a call until they are ready."""
