"""Read-only access to a dataset: its expression matrix, genes, labels and experimental design."""
