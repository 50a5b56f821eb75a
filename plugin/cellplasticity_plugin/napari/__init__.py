"""The napari plugin: a reader of .h5ad files as Points layers, and a dock widget for the dataset's stored layers."""
