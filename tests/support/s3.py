"""A real S3-compatible server on loopback: SeaweedFS."""

import contextlib
import socket
import subprocess

from pyarrow.fs import S3FileSystem

from shardferry.local.programs import fetch
from shardferry.local.server import free_port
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
    options += ["-master.volumeSizeLimitMB=256", "-volume.max=20", f"-dir={folder}"]
    keys = {"AWS_ACCESS_KEY_ID": "local", "AWS_SECRET_ACCESS_KEY": "local-secret"}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [weed, "server", *options], cwd=folder, env={"HOME": str(folder), **keys}, stdout=log, stderr=log
        )
    try:

        def is_listening():
            assert server.poll() is None, (folder / "server.log").read_text()[-2000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

        wait_for(is_listening)
        access_key, secret_key = keys.values()
        client = S3FileSystem(
            access_key=access_key,
            secret_key=secret_key,
            region="us-east-1",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        client.create_dir("lake")
        yield keys | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }
    finally:
        server.kill()
        server.wait()
