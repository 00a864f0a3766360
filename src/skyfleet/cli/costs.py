"""`cost-report`."""

import csv
import sys
from collections.abc import Sequence
from typing import get_args

import click

from skyfleet.cli import options, output
from skyfleet.schemas.costs import MAX_DAYS, Cost, Grouping
from skyfleet.sdk.connection import connect

SHOWN = 20
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@click.command("cost-report")
@click.option("--by", type=click.Choice(get_args(Grouping)), default="cluster", show_default=True)
@click.option(
    "--days", type=click.IntRange(0, MAX_DAYS), default=30, show_default=True, help="0 for all time."
)
@click.option(
    "--all", "-a", "everything", is_flag=True, help=f"Every row of the table, and not the latest {SHOWN}."
)
@options.all_users
@click.option(
    "--output", "-o", "output_format", type=click.Choice(["table", "json", "csv"], False), default="table"
)
@options.config
def cost_report(by: Grouping, days: int, everything: bool, all_users: bool, output_format: str) -> None:
    """Show what machines have cost, at their price when launched. Disks and traffic are not counted."""
    costs = connect().costs(by, days or MAX_DAYS, all_users)
    if output_format == "json":
        output.print_json(costs)
    elif output_format == "csv":
        _print_csv(costs)
    else:
        output.print_table(
            [_row(cost, by, all_users) for cost in costs[: None if everything else SHOWN]], "No costs."
        )
        if len(costs) > SHOWN and not everything:
            output.remark(f"These are the latest {SHOWN} of {len(costs):,}. Add --all for the rest.")
        if costs and by != "label":  # a machine counts under each of its labels
            click.echo(f"Total: {output.dollars(sum(cost.total_cost for cost in costs))}")


def _row(cost: Cost, by: Grouping, all_users: bool) -> dict[str, object]:
    row: dict[str, object] = {"ID": cost.job_id} if by == "job" else {}
    row[by.upper()] = cost.name
    if by in ("cluster", "job"):
        row |= {"USER": cost.user} if all_users else {}
        row |= {"STARTED": output.ago(cost.started_at), "INFRA": cost.infra}
        row |= {"RESOURCES": cost.resources} if by == "cluster" else {}
        row["STATUS"] = cost.status
    hours, dollars = f"{cost.node_hours:,.2f}", output.dollars(cost.total_cost)
    return row | {"NODE_HOURS": hours, "NOW/HOUR": output.cost(cost.hourly_cost), "COST": dollars}


def _print_csv(costs: Sequence[Cost]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(Cost.model_fields)
    for cost in costs:
        cells = cost.model_dump(mode="json").values()
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
            for cell in cells
        )
