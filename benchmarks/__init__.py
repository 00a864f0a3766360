"""`make bench`: the speed and memory targets, measured."""
