"""The shared portal: cellxgene-gateway with authentication, path confinement, limits and supervised viewers."""
