"""The engine that moves a flow's files: a file for each stage, and `pipeline` to join them."""
