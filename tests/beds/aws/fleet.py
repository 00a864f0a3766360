"""A fleet whose only provider but `local` is the emulated AWS."""

from tests.beds import lab as bed
from tests.beds.catalogs import write_catalogs

CATALOG = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,AvailabilityZone
m6i.2xlarge,,,8,32,0.4,0.1,us-east-1,use1-az1
m6i.2xlarge,,,8,32,0.41,0.11,us-east-1,use1-az2
m6i.2xlarge,,,8,32,0.5,0.2,us-west-2,usw2-az1
m6i.2xlarge,,,8,32,0.01,0.01,af-south-1,afs1-az1
p5.48xlarge,H100,8,192,2048,55,,us-east-1,use1-az1
"""


def settings_in(folder):
    (folder / "aws.yaml").write_text("{}")
    return {
        "config_files": folder / "aws.yaml",
        "catalog_dir": write_catalogs(folder / "catalogs", {"aws": CATALOG}),
        "runtime_folder": bed.RUNTIMES,
    }
