"""Searches over C, gamma and epsilon."""
