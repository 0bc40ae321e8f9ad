"""Commands that wait for work to end, and that do a pump's work themselves while no service runs."""
