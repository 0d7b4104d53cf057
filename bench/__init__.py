"""Benchmarks, each run from the top folder as `python -m bench.NAME`."""
