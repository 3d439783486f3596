"""Re-identification data sets and their evaluation splits."""
