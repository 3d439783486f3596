"""The detection frontend for colour cameras, which runs a person detector."""
