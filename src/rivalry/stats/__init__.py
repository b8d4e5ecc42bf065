"""Statistical tests, as pure functions on arrays. No model, no files."""
