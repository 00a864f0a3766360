"""What the catalogs sell. This needs no credentials, and does not ask whether a cloud is enabled."""

from collections.abc import Iterator

from skyfleet.catalog.library import Catalogs
from skyfleet.catalog.reading import CatalogError
from skyfleet.placement import optimizer
from skyfleet.placement.machines import Catalog, Machine
from skyfleet.placement.search import NoOfferError, offer_of, search
from skyfleet.schemas.offers import (
    AcceleratorListing,
    AcceleratorQuery,
    CatalogAge,
    Offer,
    Quote,
    QuoteRequest,
)
from skyfleet.task.resources import Resources

OWNED = ("local", "kubernetes", "ssh", "slurm")


class Market:
    """For one question. It reads each catalog once, and remembers how old those that it read are."""

    def __init__(self, catalogs: Catalogs) -> None:
        self._catalogs = catalogs
        self._read: dict[str, tuple[Catalog, CatalogAge] | CatalogError] = {}

    @property
    def ages(self) -> list[CatalogAge]:
        return [found[1] for found in self._read.values() if isinstance(found, tuple)]

    def offers(self, cloud: str, resources: Resources) -> Iterator[Offer]:
        """Cheapest first. Raises NoOfferError."""
        return search(self._catalog(cloud), resources)

    def quote(self, request: QuoteRequest) -> Quote:
        def sellers_for(resources: Resources) -> Iterator[optimizer.Seller]:
            for cloud in [resources.cloud] if resources.cloud else self._catalogs.clouds():
                yield optimizer.Seller(cloud, lambda wanted, _nodes, cloud=cloud: self.offers(cloud, wanted))  # type: ignore[misc]

        return Quote(
            tasks=optimizer.place(request.tasks, sellers_for, request.is_pipeline), catalogs=self.ages
        )

    def accelerators(self, query: AcceleratorQuery) -> AcceleratorListing:
        listing = AcceleratorListing(offers=[])
        for cloud in [query.cloud] if query.cloud else self._catalogs.clouds():
            try:
                machines = self._catalog(cloud).machines
            except NoOfferError as error:
                listing.unavailable.append(f"{cloud}: {error}")
                continue
            listing.offers += [
                offer for m in machines if _is_asked_for(m, query) for offer in _cheapest(cloud, m, query)
            ]
        listing.offers.sort(key=lambda offer: (*offer.accelerators.items(), offer.use_spot, offer.price))
        listing.catalogs = self.ages
        return listing

    def _catalog(self, cloud: str) -> Catalog:
        if cloud in OWNED:
            raise NoOfferError("it has no price list; 'skyfleet launch --dryrun' asks it what it has")
        if cloud not in self._read:
            try:
                self._read[cloud] = self._catalogs.get(cloud)
            except CatalogError as error:
                self._read[cloud] = error
        found = self._read[cloud]
        if isinstance(found, CatalogError):
            raise NoOfferError(str(found))
        return found[0]


def _is_asked_for(machine: Machine, query: AcceleratorQuery) -> bool:
    if machine.accelerator is None or machine.tpu_vm is False:
        return False
    # Of the many hosts that GCP allows, the size that a task gets by default.
    if machine.host_is_chosen and machine.instance_type != f"n1-highmem-{4 * machine.accelerator_count:g}":
        return False
    return (query.name or "").lower() in machine.accelerator.lower() and query.count in (
        None,
        machine.accelerator_count,
    )


def _cheapest(cloud: str, machine: Machine, query: AcceleratorQuery) -> Iterator[Offer]:
    """On demand and spot, each in the cheapest region or in every one."""
    for spot in (False, True):
        seen = set()
        for price, region, _ in machine.prices(spot):
            if region not in seen and (query.region or region).lower() == region.lower():
                seen.add(region)
                yield offer_of(cloud, machine, price, region, None, spot)
                if not query.all_regions:
                    break
