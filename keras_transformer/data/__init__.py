"""From files to batches: corpus readers, the tokenizer and packing."""
