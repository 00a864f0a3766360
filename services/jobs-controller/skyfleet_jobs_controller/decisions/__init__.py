"""What to do about a job, and which jobs to admit. Pure."""
