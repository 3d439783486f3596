"""Diagnoses an edge device: checks everything that it needs in order to count, and suggests a fix for each problem."""
