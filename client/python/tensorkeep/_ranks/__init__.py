"""Coordinates a job's ranks: merges their snapshots, and restores on all of them or on none."""
