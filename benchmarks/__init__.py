"""Times gougu beside its rivals. `python3 run.py bench` runs it all and rewrites docs/benchmarks.md."""
