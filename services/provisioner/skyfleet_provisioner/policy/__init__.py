"""The admin policy: asked once about each task of a request, which it may change or refuse."""
