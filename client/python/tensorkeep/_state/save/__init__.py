"""Encodes a live state as a snapshot: a tree of plain values, and a list of tensors."""
