"""Converts a checkpoint or an ONNX file into an artefact for one platform, and checks its accuracy."""
