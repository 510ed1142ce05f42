"""Which steps to follow."""
