"""The search: it is handed a `Measurer`, and tells what it does as journal events."""
