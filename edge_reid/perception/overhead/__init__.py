"""The detection frontend for overhead depth cameras, which finds heads geometrically, without a neural network."""
