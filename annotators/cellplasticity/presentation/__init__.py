"""Labels, findings, methods text and messages, rendered for each host."""
