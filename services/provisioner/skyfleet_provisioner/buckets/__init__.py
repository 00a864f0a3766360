"""Making buckets, and giving them to nodes."""
