"""Hooks: users' Python, called within the pump at the stages of a flow."""
