"""Small utilities that know nothing of cameras or queues."""
