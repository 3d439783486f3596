"""Accuracy metrics for ranking, detection and counting."""
