"""Replays saved crops, listed in a CSV file, through the embedder and the matcher."""
