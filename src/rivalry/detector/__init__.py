"""Whether an answer can be trusted: signals, fitting and explanation."""
