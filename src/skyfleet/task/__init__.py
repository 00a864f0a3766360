"""Task files: models, units and parsing. Nothing here reaches a server."""
