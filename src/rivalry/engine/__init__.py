"""Tokens in: read, intervene, generate, attribute. `engine.py` has the public calls, and says how they work."""
