"""Scripts that measure speed, memory and accuracy against baselines, for docs/results.md."""
