"""Frame sources: recordings, live cameras and the simulator. `factory.open_source` opens one by its address."""
