"""Pure functions, from plain values and the time to what should be done."""
