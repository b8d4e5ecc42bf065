"""What run and detector folders hold, and reading it back. This needs no model."""
