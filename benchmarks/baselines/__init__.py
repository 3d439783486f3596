"""Baselines and lower bounds that the benchmarks compare against."""
