"""Turns frames into line crossings: detection, tracking, counting and crop selection. It performs no I/O."""
