"""`keep` and `keep_size`: noting the files that a flow has landed, and deleting them in time."""
