"""Numbers the events of every workspace, and carries them to its webhooks."""
