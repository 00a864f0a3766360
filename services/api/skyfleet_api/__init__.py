"""The HTTP gateway. It reads rows and files commands, and holds no provider credentials."""
