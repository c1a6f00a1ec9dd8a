"""The events of a run, the file that holds them, and readers for other tools' logs."""
