"""Small catalogs with made-up prices, and a server for them."""

import contextlib
import http.server
import threading

AWS = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,\
Arch,LocalDiskType,NVMeSupported,LocalDiskSize,LocalDiskCount
m6i.large,,,2.0,8.0,,0.1,0.04,us-east-1,use1-az1,x86_64,,False,,
m6i.2xlarge,,,8.0,32.0,,0.4,0.2,us-east-1,use1-az1,x86_64,,False,,
m6i.2xlarge,,,8.0,32.0,,0.4,0.15,us-east-1,use1-az2,x86_64,,False,,
m6i.2xlarge,,,8.0,32.0,,0.45,,us-west-2,usw2-az1,x86_64,,False,,
m6i.2xlarge,,,8.0,32.0,,0.45,,us-west-2,usw2-az2,x86_64,,False,,
c6i.2xlarge,,,8.0,16.0,,0.3,,us-east-1,use1-az1,x86_64,,False,,
i4i.2xlarge,,,8.0,64.0,,0.7,,us-east-1,use1-az1,x86_64,ssd,True,937.5,2
m7g.2xlarge,,,8.0,32.0,,0.01,,us-east-1,use1-az1,arm64,,False,,
t3.2xlarge,,,8.0,32.0,,0.01,,us-east-1,use1-az1,x86_64,,False,,
m4.2xlarge,,,8.0,32.0,,0.01,,us-east-1,use1-az1,x86_64,,False,,
m8i.2xlarge,,,8.0,32.0,,,,us-east-1,use1-az1,x86_64,,False,,
g4dn.xlarge,T4,1.0,4.0,16.0,"{'Name': 'T4', 'Count': 1}",0.5,0.2,us-east-1,use1-az1,x86_64,,False,,
p4d.24xlarge,A100,8.0,96.0,1152.0,,32.0,,us-west-2,usw2-az1,x86_64,,False,,
"""
GCP = """\
InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,GpuInfo,Region,AvailabilityZone,Price,SpotPrice
n2-standard-8,8.0,32.0,,,,us-central1,us-central1-a,0.5,0.1
n1-highcpu-2,2.0,1.8,,,,us-central1,us-central1-a,0.05,0.01
n1-highmem-4,4.0,26.0,,,,us-central1,us-central1-a,0.25,0.05
n1-highmem-4,4.0,26.0,,,,europe-west4,europe-west4-a,0.01,0.01
n1-highmem-8,8.0,52.0,,,,us-central1,us-central1-a,0.55,0.12
n1-highmem-64,64.0,416.0,,,,us-central1,us-central1-a,4.0,1.0
a2-highgpu-4g,48.0,340.0,,,,us-central1,us-central1-a,0.3,0.1
,,,T4,1,,us-central1,us-central1-a,0.35,0.1
,,,A100,4,,us-central1,us-central1-a,12.0,4.0
,,,tpu-v3-8,1,,us-central1,us-central1-a,8.0,2.4
"""
LAMBDA = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region,GpuInfo,SpotPrice
gpu_8x_a100,A100,8.0,124.0,1800.0,16.0,us-west-1,,
"""
CATALOGS = {"aws": AWS, "gcp": GCP, "lambda": LAMBDA}


def write_catalogs(folder, catalogs=CATALOGS):
    for cloud, text in catalogs.items():
        (folder / cloud).mkdir(parents=True, exist_ok=True)
        (folder / cloud / "vms.csv").write_text(text)
    return folder


class CatalogServer(http.server.ThreadingHTTPServer):
    """`fault` is None, "error", "cut" (short of its Content-Length), "unframed cut" or "page"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v8"
        self.catalogs, self.fault, self.asked = dict(CATALOGS), None, []
        self.may_answer = threading.Event()
        self.may_answer.set()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        cloud = self.path.split("/")[2]
        self.server.asked.append(cloud)
        self.server.may_answer.wait()
        fault, text = self.server.fault, self.server.catalogs.get(cloud)
        if fault == "error" or text is None:
            self.send_error(500 if text else 404)
            return
        body = b"<html>Sign in to this network</html>\n" if fault == "page" else text.encode()
        self.send_response(200)
        if fault != "unframed cut":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"".join(body.splitlines(True)[:3]) if fault in ("cut", "unframed cut") else body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def catalog_server():
    with CatalogServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()
