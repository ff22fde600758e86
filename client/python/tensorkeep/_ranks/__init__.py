"""What the ranks of a job settle among themselves."""
