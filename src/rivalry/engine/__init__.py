"""The only code that touches transformers: load, sample, answer, capture, steer."""
