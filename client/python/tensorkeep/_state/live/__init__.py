"""Inspects a job's live state: its containers, its parameters and its optimizers."""
