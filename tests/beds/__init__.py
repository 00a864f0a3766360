"""Real servers and services for tests to run against."""
