"""Reading question files, the built-in set, prompts and grading."""
