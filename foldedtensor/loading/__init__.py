"""The Python side of the loader, for Python objects and for Arrow data."""
