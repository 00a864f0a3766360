"""For scripts that write `Resources(cloud=sky.AWS())`. `infra="aws"` says the same."""


class Cloud:
    def __str__(self) -> str:
        return type(self).__name__

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return str(self).lower() == str(other).lower()

    def __hash__(self) -> int:
        return hash(str(self).lower())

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
