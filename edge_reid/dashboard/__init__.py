"""The read-only web server: pages, signs, reports, the HTTP API and their authentication."""
