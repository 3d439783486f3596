"""The commands. Each imports its dependencies only when it runs, so that start-up is fast."""
