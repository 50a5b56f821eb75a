"""One pair of cell types across the datasets of a portal."""
