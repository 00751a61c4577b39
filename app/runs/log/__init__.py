"""A run's log: its events in the database, an attempt's writer of them, and their readers."""
