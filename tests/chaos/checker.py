"""Each promise, as a function from a history to the ways in which it was broken."""

import itertools

FINAL_REQUESTS = ("SUCCEEDED", "FAILED", "CANCELLED")
UNFINISHED_JOBS = (None, "INIT", "PENDING", "SETTING_UP", "STARTING", "RUNNING", "RECOVERING", "CANCELLING")


def requests_end(history):
    for call in history.calls:
        if call.request_id and call.status not in FINAL_REQUESTS:
            yield f"{call.kind} {call.subject} was accepted, and is {call.status or 'unknown to the server'}"
        elif "Internal error" in (call.error or "") or (
            call.status == "FAILED" and call.cluster not in history.struck
        ):
            yield f"{call.kind} {call.subject}: {call.error}"
    yield from (f"{request} never ended" for request in history.unfinished_requests)
    yield from history.client_troubles


def no_job_is_lost(history):
    for work in (each for each in history.work if each.was_accepted):
        has_an_excuse = work.was_given_up or (not work.is_managed and work.cluster in history.struck)
        if work.status in UNFINISHED_JOBS:
            yield f"{work.key} was accepted, and is {work.status or 'unknown to the server'}"
        elif work.status == "SUCCEEDED" and not any(run.finished for run in work.runs):
            yield f"{work.key} is said to have succeeded, and its script never finished"
        elif work.status != "SUCCEEDED" and not has_an_excuse:
            yield f"{work.key} is {work.status} ({work.reason}), though nobody gave it up"


def no_job_runs_twice(history):
    for work in history.work:
        losses = [attempt for attempt in work.attempts if attempt.cause == "lost"]
        if len(work.runs) > 1 + len(losses):
            yield f"{work.key} ran {len(work.runs)} times, with {len(losses)} recorded losses"
        for loss in losses:
            if loss.cluster not in history.struck:
                yield f"{work.key} is said to have lost cluster {loss.cluster}, to which nothing happened"
        for earlier, later in itertools.pairwise(sorted(work.runs, key=lambda run: run.began)):
            if later.began < earlier.last_alive:
                yield f"{work.key} ran in two places at once"


def no_machine_leaks(history):
    yield from (f"the provider still has {machine}" for machine in history.machines_left)


def quota_holds(history):
    if len(history.most_nodes) > history.node_quota:
        yield f"over the quota of {history.node_quota}, these ran at once: {', '.join(history.most_nodes)}"


def logs_are_whole(history):
    for work in history.work:
        whole = "".join(f"{work.key} {number}\n" for number in range(1, work.lines + 1))
        for log in itertools.chain(work.followed_logs, *work.stored_logs):
            if not whole.startswith(log):
                yield f"a log of {work.key} has a gap or a repeat: {log!r}"
        if work.status == "SUCCEEDED":
            if work.stored_logs[-1:] != [[whole] * work.nodes]:
                yield f"{work.key} succeeded, and its stored log is cut short"
            if work.followed_logs[-work.nodes :] != [whole] * work.nodes:
                yield f"{work.key} succeeded, and its follower missed the end"


def services_arrive(history):
    for served in history.served:
        if strangers := set(served.answers) - set(served.words):
            yield f"{served.words[0]} answered with {', '.join(sorted(strangers))}"
        if set(served.last_answers) != {served.words[-1]}:
            yield f"{served.words[-1]} was rolled out, and the balancers said {served.last_answers}"


PROMISES = (
    services_arrive,
    requests_end,
    no_job_is_lost,
    no_job_runs_twice,
    no_machine_leaks,
    quota_holds,
    logs_are_whole,
)


def violations(history):
    """By promise, for those that were broken."""
    return {promise.__name__: found for promise in PROMISES if (found := list(promise(history)))}
