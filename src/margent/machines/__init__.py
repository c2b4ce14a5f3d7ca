"""Formulations, multiclass schemes and fitted models as plain data."""
