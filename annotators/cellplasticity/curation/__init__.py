"""Curation: ranking of cells for review, curators' label files, merging of their labels, and refitting."""
