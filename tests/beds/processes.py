"""Finding the processes of the nodes that a test made."""

import contextlib

import psutil

from skyfleet.providers.local.node import NODE_VARIABLE, SHORT_ID


def node_processes(tag=""):
    """Those of the node with this id, of every node of the cluster with this hex id, or of all."""
    prefix = tag if "-" in tag else tag[:SHORT_ID]
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            node = process.environ().get(NODE_VARIABLE, "").partition("/")[2]
            if node and node.startswith(prefix) and is_alive(process.pid):
                found.append(process)
    return found


def agent_of(node_folder):
    for process in node_processes(node_folder.name):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[-2:] == ["skyfleet_agent", "agent"]:
                return process
    return None


def kill_node(node_folder):
    """As a power cut would: nothing on the node sees any other part of it end."""
    processes = node_processes(node_folder.name)
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                act(process)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
