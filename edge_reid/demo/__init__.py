"""Runs the whole system on one machine, on a simulated queue or on two recordings."""
