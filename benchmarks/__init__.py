"""Speed benchmarks. `python -m benchmarks` runs them; docs/speed.md has the method and the figures."""
