"""The host code that launches the kernels in order. It is written once, against the engine interface."""
