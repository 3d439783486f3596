"""Simulated scenes with exact ground truth: a queue under two overhead depth cameras, and people in side view."""
