"""The entry point for `python -m edge_reid`."""

from edge_reid.cli.main import main

main()
