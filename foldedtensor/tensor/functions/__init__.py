"""The public functions of tensors, one group a module."""
