"""What every provider must do. A provider's tests subclass the suites and give them fixtures."""
