import io
import re

from hypothesis import given
from hypothesis import strategies as st

from skyfleet.client.job_logs import LogPrinter
from skyfleet.schemas.jobs import LogChunk
from skyfleet_agent.masking import MASK, Masker

few_letters = st.text("ab\n", max_size=12).map(str.encode)


@given(
    secrets=st.lists(st.text("ab\n", min_size=4, max_size=6).map(str.encode), min_size=1, max_size=3),
    reads=st.lists(few_letters),
)
def test_masking_does_not_depend_on_how_the_stream_is_cut(secrets, reads):
    masker = Masker(secrets)
    masked = b"".join(map(masker.feed, reads)) + masker.flush()
    assert masked == re.sub(b"|".join(sorted(secrets, key=len, reverse=True)), MASK, b"".join(reads))
    assert not any(secret in masked for secret in secrets)


def test_masking_holds_back_only_what_could_be_a_secret():
    masker = Masker([b"hunter22", b"1"])
    assert masker.feed(b"step 1: hun") == b"step 1: "
    assert masker.feed(b"gry") == b"hungry"


@given(chunks=st.lists(st.tuples(st.sampled_from(["0-head", "1-worker1"]), few_letters)))
def test_nodes_lines_are_never_mixed_however_their_chunks_interleave(chunks):
    shown = io.BytesIO()
    printer = LogPrinter(shown, raw=False)
    for stream, data in chunks:
        printer.write(LogChunk(stream=stream, label=f"rank={stream[0]}", offset=0, data=data))
    printer.close()

    for stream in ("0-head", "1-worker1"):
        prefix = f"(rank={stream[0]}) ".encode()
        lines = [
            line.removeprefix(prefix) for line in shown.getvalue().splitlines() if line.startswith(prefix)
        ]
        assert lines == b"".join(data for of, data in chunks if of == stream).splitlines()
