"""Installs, upgrades and rolls back releases on an edge device, a server or a mounted disk image."""
