"""The durable queue in which a node's messages wait until the matcher has stored them."""
