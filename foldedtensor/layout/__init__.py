"""How a batch nests, and where each of its leaves sits in a tensor."""
