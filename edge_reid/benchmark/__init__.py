"""Latency, throughput and power of models and of the camera pipeline, on any platform."""
