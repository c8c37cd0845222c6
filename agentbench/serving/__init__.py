"""Launch commands, server processes, and reading a live server."""
