"""Analyses that characterise clusters and assign cell types: `markers` and `label`."""
