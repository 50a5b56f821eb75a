"""Speed, memory and validation benchmarks. Run one with `python -m benchmarks.<name>`."""
