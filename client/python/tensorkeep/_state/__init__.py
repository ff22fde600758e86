"""States: taking one apart into a tree and tensors, and putting a checkpoint back into one."""
