"""An emulated AWS: moto behind a wrapper, with a real host for each instance. Only inside `lab-bed run`."""
