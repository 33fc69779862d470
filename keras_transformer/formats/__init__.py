"""File formats. Each has one module, which reads it as a corpus and rewrites it as a document."""
