"""The only code that touches SAELens: load, encode, train, check health. It imports SAELens on first use."""
