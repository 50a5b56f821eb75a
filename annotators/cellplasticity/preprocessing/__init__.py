"""Conversion of raw count files into one dataset, with quality checks, clusters and an embedding."""
