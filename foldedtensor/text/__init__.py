"""From text to the ids of a tokenizer."""
