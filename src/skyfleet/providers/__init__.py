"""The provider protocol, and a folder for each provider."""
