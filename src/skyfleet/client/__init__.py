"""Talks to a Skyfleet server over HTTP, and knows nothing of what is behind it."""
