"""The built-in annotators, with one package per family of analyses."""
