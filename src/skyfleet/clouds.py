"""For scripts that write `Resources(cloud=sky.AWS())`. `infra="aws"` says the same."""


class Cloud(str):
    """A cloud's name, equal to itself in any letter case."""

    def __new__(cls, name: str | None = None) -> "Cloud":
        return super().__new__(cls, name or cls.__name__)

    def __eq__(self, other: object) -> bool:
        return self.lower() == str(other).lower()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.lower())

    def is_same_cloud(self, other: object) -> bool:
        return self == other


class AWS(Cloud): ...


class GCP(Cloud): ...


class Azure(Cloud): ...


class Kubernetes(Cloud): ...


class Lambda(Cloud): ...


class RunPod(Cloud): ...


class Nebius(Cloud): ...


class OCI(Cloud): ...


class SSH(Cloud): ...


class Slurm(Cloud): ...
