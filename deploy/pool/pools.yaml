compose:
  user: worker
  identity_file: /keys/client
  hosts: [pool]
