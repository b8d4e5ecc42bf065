"""Whole-file writes, digests and resumable stages. It knows nothing of what is stored."""
