"""The tables of items, their queue, their versions and their local paths. `store` is the way in."""
