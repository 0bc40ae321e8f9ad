"""What `pump check` and a start look for beyond the settings themselves: in files, code and servers."""
