"""Engines allocate, copy and launch: Numba threads on the CPU, CuPy on CUDA."""
