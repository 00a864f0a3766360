"""The clouds' price lists, in SkyPilot's CSV format: reading, fetching and keeping them."""
