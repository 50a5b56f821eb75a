"""Parsers for text tables, gene sets, priors and other input files."""
