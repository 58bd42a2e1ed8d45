//! Queued writes outlive faults of the schema, long outages and a move of the database.
