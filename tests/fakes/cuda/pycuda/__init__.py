"""A fake pycuda: see driver.py."""
