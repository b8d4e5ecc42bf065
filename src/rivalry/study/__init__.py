"""One module for each experiment, and the run folder that keeps their results."""
