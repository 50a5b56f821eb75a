"""Layer storage: a `LayerRepository` over a `Store`, which is a directory beside the dataset or an AnnData."""
