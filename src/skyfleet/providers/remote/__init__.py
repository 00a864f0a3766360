"""The SSH transport, and the runtime on a machine that it reaches. Providers of machines share these."""
