"""The only code that touches SAELens: load, train, check health."""
