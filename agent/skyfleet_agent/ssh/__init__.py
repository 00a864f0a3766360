"""An SSH server for one connection, so that a node needs no sshd."""
