"""What a case is and how two compare: records, feature types, the schema and filters."""
