"""A whole pump: the journal, the flows and the workflow, and the ways to reach them."""
