"""Margins and risk bounds."""
