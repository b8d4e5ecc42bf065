"""Questions and short answers, as a thin layer on the engine's public calls."""
