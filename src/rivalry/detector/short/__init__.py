"""The detector of a model's own short answers."""
