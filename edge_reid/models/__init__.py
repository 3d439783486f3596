"""Models: their manifests, bundled weights, preprocessing and output decoders."""
