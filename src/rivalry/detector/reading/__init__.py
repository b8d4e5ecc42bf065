"""The detector that reads: a small model, the observer, holds any response against its conversation."""
