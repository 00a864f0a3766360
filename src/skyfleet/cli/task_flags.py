"""From an entrypoint and SkyPilot's TASK flags to a task."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from skyfleet.cli import options
from skyfleet.cli.output import warn
from skyfleet.errors import InvalidError
from skyfleet.task.document import Document
from skyfleet.task.model import Task
from skyfleet.task.resolve import Override, read_task, resolve

INLINE_TASK_NAME = "sky-cmd"

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TOP_LEVEL = ("name", "workdir", "num_nodes")
_RESOURCES = """infra cpus memory accelerators disk_size disk_tier network_tier local_disk use_spot
    image_id instance_type ports priority"""

task_flags = options.together(
    click.option("--name", "-n", help="The task's name."),
    click.option("--workdir", metavar="FOLDER", help="Copied to ~/sky_workdir, where the task runs."),
    click.option("--infra", help="Where to run, such as local."),
    click.option("--num-nodes", type=int),
    click.option("--cpus", help="For each node: 4, or 4+ for at least four."),
    click.option("--memory", help="GB for each node: 16, 16+, 512MB or 4x."),
    click.option("--gpus", "accelerators", help="For each node: A100, A100:8 or T4:0.5."),
    click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="With no value, takes your shell's."),
    click.option("--env-file", type=_FILE, help="A dotenv file; --env beats it."),
    click.option(
        "--secret", multiple=True, metavar="NAME[=VALUE]", help="Like --env, but encrypted and never shown."
    ),
    click.option("--secret-file", type=_FILE, help="A dotenv file; --secret beats it."),
    *(
        click.option(f"--{name}", hidden=True)
        for name in (
            "cloud",
            "region",
            "zone",
            "disk-size",
            "disk-tier",
            "network-tier",
            "local-disk",
            "image-id",
            "priority",
        )
    ),
    click.option("--instance-type", "-t", hidden=True),
    click.option("--ports", multiple=True, hidden=True),
    click.option("--use-spot/--no-use-spot", default=None, hidden=True),
    options.refused("--git-url"),
    options.refused("--git-ref"),
    options.config,
)


def build_task(entrypoint: Sequence[str], flags: Mapping[str, Any], *, use_mounts: bool = True) -> Task:
    resolved = resolve(_document(entrypoint), list(_overrides(flags)), use_mounts=use_mounts)
    for warning in resolved.warnings:
        warn(str(warning))
    return resolved.task


def _document(entrypoint: Sequence[str]) -> Document:
    words = " ".join(entrypoint)
    if (
        len(entrypoint) == 1
        and words.lower().endswith((".yaml", ".yml"))
        and (_is_one_word(words) or os.path.lexists(words))
    ):
        return read_task(Path(os.path.expanduser(words)))  # noqa: PTH111 - Path's raises for ~typo.yaml
    return Document("the command", {"name": INLINE_TASK_NAME, "run": words} if words else {})


def _is_one_word(text: str) -> bool:
    """`train.yaml` is a file, even a missing one; `python train.py --config a.yaml` is a command."""
    return text.split() == [text]


def _overrides(flags: Mapping[str, Any]) -> Iterator[Override]:
    values = dict(flags)
    if any(place := [values[part] for part in ("cloud", "region", "zone")]):
        if values["infra"]:
            raise click.UsageError("--infra says the same as --cloud, --region and --zone; keep one.")
        values["infra"] = "/".join("*" if part in (None, "none") else part for part in place)
    for name in (*_TOP_LEVEL, *_RESOURCES.split()):
        if (value := values[name]) not in (None, ()):
            flag = "--gpus" if name == "accelerators" else f"--{name.replace('_', '-')}"
            key = (name,) if name in _TOP_LEVEL else ("resources", name)
            yield Override(key, None if str(value).lower() == "none" and name != "name" else value, flag)
    for flag in ("env", "secret"):
        if file := values[f"{flag}_file"]:
            yield from (Override((f"{flag}s", name), value, str(file)) for name, value in _read_dotenv(file))
        for pair in values[flag]:
            name, has_value, value = pair.partition("=")
            if not has_value and name not in os.environ:
                # Not named unless it looks like a name: it may be a secret passed without one.
                shown = name if name.isupper() and name.isidentifier() else "that variable"
                raise click.UsageError(
                    f"--{flag}: {shown} is not set in your shell; export it, or write NAME=VALUE."
                )
            yield Override((f"{flag}s", name), value if has_value else os.environ[name], f"--{flag}")


def _read_dotenv(path: Path) -> Iterator[tuple[str, str]]:
    """Values are taken literally: `${X}` is not expanded."""
    from dotenv.parser import parse_stream  # noqa: PLC0415 - few calls need it

    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidError(f"{path}: is not UTF-8 text; save it as UTF-8.") from None
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            blank = binding.original.string[: -len(binding.original.string.lstrip())].count("\n")
            raise InvalidError(
                f"{path}:{binding.original.line + blank}: is not NAME=VALUE; check its quotes."
            )
        if binding.key and binding.value is not None:
            yield binding.key, binding.value
