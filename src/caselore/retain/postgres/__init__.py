"""The PostgreSQL store. Only `address` can be imported without the extra."""
