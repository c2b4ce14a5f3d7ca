"""Solvers for problems whose kernel is linear, which work on w itself."""
