"""Builds the bundle files that install edge-reid on a machine without internet access. It runs on a workstation."""
