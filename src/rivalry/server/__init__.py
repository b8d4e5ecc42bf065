"""The HTTP edge over a detector."""
