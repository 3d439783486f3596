"""Helpers shared by the benchmarks and the tests."""
