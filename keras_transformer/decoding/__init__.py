"""From a model to text: beam search, and the graph that tokenises, batches and joins around it."""
