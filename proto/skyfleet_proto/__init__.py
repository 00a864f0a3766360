"""The gRPC protocols. `make proto` regenerates the `_pb2` modules from the `.proto` files here."""
