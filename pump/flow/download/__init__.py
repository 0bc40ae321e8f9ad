"""Getting one file onto the local disk under a temporary name, for the `fetch` and `land` stages."""
