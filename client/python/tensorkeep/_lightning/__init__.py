"""The implementation of tensorkeep.lightning, the CheckpointIO plug-in for PyTorch Lightning."""
