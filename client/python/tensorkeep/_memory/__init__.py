"""Host memory: how much is free, touching it ahead of its use, and pinning it for a GPU."""
