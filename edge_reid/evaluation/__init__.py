"""Evaluation of re-identification methods, on a workstation. Only RNN pooling needs PyTorch."""
