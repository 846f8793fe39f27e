"""The harness that `make bench` runs; see docs/benchmarks.md."""
