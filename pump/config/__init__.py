"""The settings, as frozen models. They are the same in a TOML file and in Python."""
