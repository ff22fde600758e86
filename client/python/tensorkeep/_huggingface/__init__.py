"""The implementation of tensorkeep.huggingface, the callback for the Hugging Face Trainer."""
