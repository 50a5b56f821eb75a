"""Annotate every dataset of a directory or bucket in advance, locally or on a Dask cluster."""
