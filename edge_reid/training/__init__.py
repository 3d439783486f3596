"""Training on PyTorch. Each kind of network has a `TrainingTask`, and `trainer` runs any of them."""
