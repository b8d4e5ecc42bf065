"""Where model work runs: in this process, or on Ray, which nothing else touches."""
