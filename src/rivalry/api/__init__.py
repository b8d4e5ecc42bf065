"""The calls that join floors: run, save, then write the report."""
