import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from skyfleet.task.document import read_documents
from skyfleet.task.groups import Group, resolve_group
from skyfleet.task.model import Task
from skyfleet.task.problems import Problem, TaskError

_SHOWN = {
    "cloud",
    "region",
    "zone",
    "instance_type",
    "accelerators",
    "cpus",
    "memory",
    "use_spot",
    "disk_size",
    "ports",
}


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--schema", is_flag=True, help="Print the JSON Schema of task files, for an editor.")
@click.option(
    "--output",
    "-o",
    "output_format",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
)
def validate(files: Sequence[Path], schema: bool, output_format: str) -> None:
    """Check task files, with no server. Exits with 1 if any is wrong.

    Only the file is judged: a value left for --env, a missing local path, or a provider that is not
    enabled leaves it valid.
    """
    if schema == bool(files):
        raise click.UsageError("Name task files, or pass --schema.")
    if schema:
        from skyfleet.task.schema import task_schema  # noqa: PLC0415 - checking a file should not wait for it

        click.echo(json.dumps(task_schema(), indent=2))
        return
    reports = [_report(file) for file in files]
    if output_format == "json":
        click.echo(json.dumps(reports, indent=2))
    else:
        for report in reports:
            _print(report)
    sys.exit(not all(report["valid"] for report in reports))


def _report(file: Path) -> dict[str, Any]:
    group: Group | None = None
    errors: Sequence[Problem] = []
    try:
        group = resolve_group(read_documents(file), name=str(file))
    except TaskError as error:
        errors = error.problems
    tasks = [resolved.task for resolved in group.tasks] if group else []
    return {
        "file": str(file),
        "valid": group is not None,
        "errors": [str(problem) for problem in errors],
        "warnings": [str(problem) for problem in group.warnings] if group else [],
        "required_envs": sorted(
            {name for task in tasks for name, value in task.envs.items() if value is None}
        ),
        "required_secrets": sorted(
            {name for task in tasks for name, value in task.secrets.items() if value is None}
        ),
        "execution": group.header.execution if group else None,
        "tasks": [_summary(task) for task in tasks],
    }


def _summary(task: Task) -> dict[str, Any]:
    return {
        "name": task.name,
        "num_nodes": task.num_nodes,
        "resources_ordered": task.resources.ordered is not None,
        "resources": [
            candidate.model_dump(mode="json", include=_SHOWN) for candidate in task.resources.candidates
        ],
    }


def _print(report: dict[str, Any]) -> None:
    for kind, colour in (("error", "red"), ("warning", "yellow")):
        for line in report[f"{kind}s"]:
            click.echo(f"{click.style(kind.capitalize(), fg=colour)}: {line}")
    needs = [f"--{flag} {name}" for flag in ("env", "secret") for name in report[f"required_{flag}s"]]
    if report["valid"]:
        click.echo(
            f"{click.format_filename(report['file'])} is valid"
            + (f", and needs {' '.join(needs)}." if needs else ".")
        )
