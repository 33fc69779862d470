"""From pairs of strings to batches: corpora, mixtures, the token cache, augmentation and packing."""
