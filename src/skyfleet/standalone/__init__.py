"""The whole fleet on one machine, under SKYFLEET_HOME."""
