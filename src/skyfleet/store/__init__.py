"""Tables, queries, migrations and blobs. Postgres is the only truth."""
