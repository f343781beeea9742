"""Running models on folded tensors."""
