"""The public calls, which run an experiment, save it and write its report."""
