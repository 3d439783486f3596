"""Matches a queue's exits with its entrances and estimates its waiting times.

The package does no I/O and reads no clock. Start at `matcher.Matcher`. Equation numbers in docstrings refer to
docs/matching.md. An entrant is an `in` sighting at an entrance, and an exit is an `in` sighting at an exit.
"""
