"""Derives a program's manual pages and shell completions from its --help."""
