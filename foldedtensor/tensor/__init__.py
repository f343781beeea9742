"""The tensor subclass, its rules for torch's functions, and its own methods and functions."""
