"""Every node sends its rank to the first, over the network, and the first adds them up."""

import os
import socket
import time

PORT = 29400

rank = int(os.environ["SKYPILOT_NODE_RANK"])
head, *workers = os.environ["SKYPILOT_NODE_IPS"].split()

if rank == 0:
    with socket.create_server((head, PORT)) as server:
        total = sum(int(server.accept()[0].recv(16)) for _ in workers)
    print(f"The ranks of {len(workers) + 1} nodes add up to {total}.")
else:
    while (connection := socket.socket()).connect_ex((head, PORT)):
        time.sleep(0.1)
    connection.sendall(str(rank).encode())
