"""Faster layers that take the place of a backbone's own: numba's on the CPU, Triton's on CUDA."""
