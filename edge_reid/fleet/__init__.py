"""Enrols cameras and readers: certificates, node files, labels, the broker's configuration and remote settings."""
