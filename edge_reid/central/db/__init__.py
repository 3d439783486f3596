"""The central database: schema, migrations and access."""
