"""Finding and keeping to each server's limits: how many requests at once, how often, and which logins."""
