"""`skyfleet jobs`."""
