"""The methods of `FoldedTensor` that take names, one group a module."""
