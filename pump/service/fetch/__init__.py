"""`pump fetch`: some URLs through the real pipeline, now."""
