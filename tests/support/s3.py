"""A real S3-compatible server on loopback: SeaweedFS."""

import contextlib
import subprocess
import urllib.error
import urllib.request

from shardferry.local.mysqld import free_port
from shardferry.local.programs import fetch
from support.cluster import wait_for


@contextlib.contextmanager
def local_s3(folder):
    """Yields the environment that leads to it. It has one bucket, `lake`."""
    weed = fetch("weed", "seaweedfs")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = [f"-{name}={port}" for name, port in ports.items()]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"]
    options += ["-master.volumeSizeLimitMB=256", "-volume.max=20", "-master.raftHashicorp", f"-dir={folder}"]
    keys = {"AWS_ACCESS_KEY_ID": "local", "AWS_SECRET_ACCESS_KEY": "local-secret"}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [weed, "server", *options], cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log
        )
    try:

        def put(path):
            assert server.poll() is None, (folder / "server.log").read_text()[-2000:]
            try:
                request = urllib.request.Request(f"{endpoint}/{path}", b"ready" * ("/" in path), method="PUT")
                return (
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).status == 200
                )
            except urllib.error.URLError:
                return False

        wait_for(lambda: put("lake"), 120)
        wait_for(lambda: put("lake/ready"), 120)
        yield keys | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.kill()
        server.wait()
