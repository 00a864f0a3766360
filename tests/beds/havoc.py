"""Faults that go on in a thread while a test works."""

import contextlib
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.beds.fleet import CORE


@contextlib.contextmanager
def meanwhile(disturb, pauses):
    """Calls `disturb` with a seeded generator after each pause, whose length is in that range."""
    calm, chance = threading.Event(), random.Random(5)

    def repeat():
        while not calm.wait(chance.uniform(*pauses)):
            disturb(chance)

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            calm.set()
        repeating.result()


@contextlib.contextmanager
def havoc(fleet):
    """Kills each service and flushes Redis, in rounds. The work must last for two at least."""
    victims, harm = [*CORE, "redis"], Counter()

    def strike(chance):
        fewest = min(harm[victim] for victim in victims)
        victim = chance.choice([victim for victim in victims if harm[victim] == fewest])
        harm[victim] += 1
        if victim == "redis":
            fleet.redis.client.flushall()
        else:
            fleet.kill(victim)
            fleet.start(victim)

    with meanwhile(strike, (0.5, 5)):
        yield
    assert min(harm[victim] for victim in victims) >= 2
