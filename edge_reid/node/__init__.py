"""The daemon that runs on each edge device: one camera's pipeline, its outbox and its connection to the matcher."""
