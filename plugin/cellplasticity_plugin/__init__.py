"""The host integrations: command line, cellxgene, cellxgene-gateway and napari."""
