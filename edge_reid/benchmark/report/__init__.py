"""Presentation and comparison of benchmark results."""
