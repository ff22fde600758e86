"""Sends a snapshot to the server through the C++ client, at once or in the background."""
