"""A process of its own, so that requests need no controller. nginx carries them, and this steers it."""
