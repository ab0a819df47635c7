"""The kernels and the Rust reference together: what one definition encodes to, whichever does the work."""
