"""Background jobs (alerts, notifications and retention), and the read-side queries that they share with the dashboard.

Nothing here depends on the web server, so the jobs also run when the dashboard is disabled.
"""
