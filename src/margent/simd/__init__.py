"""Explicit SIMD for Numba: a vector type and its primitives."""
