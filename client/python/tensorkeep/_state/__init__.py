"""The state tree and the kinds of value in it; `live`, `save` and `restore` build on these."""
