"""Amazon EC2. A scope is `ACCOUNT/REGION`."""
