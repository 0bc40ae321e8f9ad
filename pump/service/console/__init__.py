"""The web console. Each view is a page and a JSON document, and each action is one of the commands."""
