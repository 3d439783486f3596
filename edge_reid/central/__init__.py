"""The matcher daemon: ingests the nodes' messages, matches each queue and stores the results."""
