"""Training tasks: batches and losses for each kind of network."""
