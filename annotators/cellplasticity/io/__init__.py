"""File input and output: parsers in `readers`, and file-system operations in `filesystem`."""
