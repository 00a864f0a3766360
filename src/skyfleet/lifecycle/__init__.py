"""What is known of a cluster, and what follows from it. Pure."""
