"""How a program on a machine takes requests from the server, over its standard input and output.

It stays for a while after each, since a launch asks several things and starting costs more than answering.
"""

import select
import sys
from collections.abc import Callable

from skyfleet_agent.host import places
from skyfleet_proto.conventions import ANSWER_MARK, SIZE_BYTES, framed

STAYING_SECONDS = 5


def serve(answer: Callable[[bytes], bytes]) -> None:
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while (size := requests.read(SIZE_BYTES)) and places.RUNTIME.exists():
        reply = answer(requests.read(int.from_bytes(size)))
        answers.write(ANSWER_MARK + framed(places.BUILD.encode()) + framed(reply))
        answers.flush()
        if not select.select([requests], [], [], STAYING_SECONDS)[0]:
            return
