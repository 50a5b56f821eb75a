"""The HTTP API, its job queue and the panel's static files."""
