"""The benchmark suite. `make bench` runs it; `python -m benches --help` lists its options."""
