"""Planning and executing requests. The engine imports no analysis: it finds them through entry points."""
