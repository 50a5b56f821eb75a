"""Helpers that several analysis families share: gene sets, replicates, curated labels and layer dependencies."""
