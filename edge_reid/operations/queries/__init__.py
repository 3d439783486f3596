"""Read-side queries on the central database."""
