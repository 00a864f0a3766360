"""Offers, and the reasons against the rest, as people read them."""

from collections.abc import Sequence

from skyfleet.cli import output
from skyfleet.schemas.offers import CatalogAge, Offer
from skyfleet.task.units import format_number


def offer_row(offer: Offer) -> dict[str, object]:
    return {
        "INFRA": offer.infra,
        "INSTANCE": " ".join(
            filter(None, [offer.instance_type, "(ARM)" * offer.is_arm, "(spot)" * offer.use_spot])
        ),
        "GPUS": offer.gpus,
        "CPUS": format_number(offer.cpus),
        "MEMORY": f"{format_number(round(offer.memory, 1))} GB",
    }


def print_offers(offers: Sequence[Offer], num_nodes: int) -> None:
    """The first is the choice."""
    price = "PER HOUR" if num_nodes == 1 else f"PER HOUR, {num_nodes} NODES"
    rows = [
        offer_row(offer) | {price: output.dollars(offer.price * num_nodes), "CHOSEN": "-" if index else "yes"}
        for index, offer in enumerate(offers)
    ]
    output.print_table(rows, "Nothing fits.")


def reasons(ruled_out: Sequence[str]) -> str:
    return "\n  ".join(["Ruled out:", *ruled_out])


def remark_on_ages(ages: Sequence[CatalogAge]) -> None:
    for age in ages:
        if age.error:
            output.warn(
                f"The {age.cloud} catalog is {output.duration(age.as_of)} old; refresh failed: {age.error}"
            )
    if ages:
        output.remark(
            f"Prices are from catalogs up to {output.duration(min(age.as_of for age in ages))} old."
        )
