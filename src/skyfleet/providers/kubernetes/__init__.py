"""Nodes as pods. The SDK is slow to import and large, so it is imported only once a context is used."""
