"""One module per revision. A released revision must never change."""
