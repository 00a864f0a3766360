import click

from skyfleet.cli.managed import control, launch, logs, queue


@click.group()
def jobs() -> None:
    """Run managed jobs. Each gets its own cluster, survives losing it, and leaves nothing running.

    Where a command takes ids, a sweep is the range that `jobs queue` shows for it, such as 12-111.
    """


for command in (launch.launch, queue.queue, logs.logs, control.cancel, control.wait, control.retry):
    jobs.add_command(command)
