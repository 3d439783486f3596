"""The periodic jobs that the elected leader runs."""
