"""Pictures of attention weights. Nothing here needs TensorFlow, and matplotlib loads only to draw."""
