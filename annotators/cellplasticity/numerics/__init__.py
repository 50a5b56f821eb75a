"""Numerical methods on plain arrays, shared by several analyses."""
