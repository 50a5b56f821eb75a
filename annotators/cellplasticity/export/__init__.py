"""Export of layers and curated labels to .h5ad, Zarr and CSV files, and for CELLxGENE and CAP."""
