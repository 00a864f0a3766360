"""The Python SDK. `public` is its whole surface, which `import skyfleet` shows."""
