"""Runs sources through perception, and recordings or saved crops through the matcher."""
