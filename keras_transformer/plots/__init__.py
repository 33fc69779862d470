"""Pictures of attention weights. matplotlib is imported only when a figure is drawn."""
