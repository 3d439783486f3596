"""The messages between nodes and the matcher, and the MQTT client that carries them."""
