"""Atomic writes, backups, caches, downloads and dataset locations."""
