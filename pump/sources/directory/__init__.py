"""Sources that find changes by listing a directory: watched and polled ones."""
