"""The order in which the kernels run, written once over the engine interface."""
