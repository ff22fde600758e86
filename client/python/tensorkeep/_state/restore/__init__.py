"""Matches a checkpoint with one rank's live state, and loads its values into that state."""
