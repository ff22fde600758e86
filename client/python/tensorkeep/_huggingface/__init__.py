"""The parts of the Trainer's callback, whose public face is tensorkeep.huggingface."""
