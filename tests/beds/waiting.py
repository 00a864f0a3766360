import time


def eventually(condition, *, seconds=45, ignoring=()):
    """Returns the condition's first true value. The limit is for failing, and is not a speed target."""
    deadline, pause = time.monotonic() + seconds, 0.03
    while True:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        assert time.monotonic() < deadline, f"still {last!r} after {seconds} s"
        time.sleep(pause)
        pause = min(pause * 1.2, 0.25)  # asking takes the CPU from what is awaited
