"""Other tools' logs: Ansor's records and MetaSchedule's databases, read as runs."""
