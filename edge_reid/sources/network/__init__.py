"""The client side of network cameras' protocols: authentication, redirects and TLS."""
