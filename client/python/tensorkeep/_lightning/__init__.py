"""The parts of the Lightning plug-in, whose public face is tensorkeep.lightning."""
