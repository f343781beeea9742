"""From text to the ids of a tokenizer, and between characters, spans and tags."""
