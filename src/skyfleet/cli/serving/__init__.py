"""`serve` and `jobs pool`."""
