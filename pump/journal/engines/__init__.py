"""SQLite and PostgreSQL, each behind the `Engine` interface of `journal.database`."""
