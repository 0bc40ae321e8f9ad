"""What only a flow that mirrors a tree, or sends watched files in place, needs."""
