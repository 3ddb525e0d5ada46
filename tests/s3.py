"""A real MinIO on loopback, with one bucket."""

import hashlib
import re
import subprocess

from world import PATIENCE, TOP, Port, wait_until

MINIO = TOP / "build/cluster/bin/minio"
USER, SECRET = "store-user-5c1e", "store-secret-93ab07d2"


class S3:
    env = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": SECRET}

    def __init__(self, top):
        assert MINIO.exists(), "run tests/cluster/prepare"
        self.top = top
        # A directory there is a bucket.
        (top / "data/berm").mkdir(parents=True)
        self.reserved = Port()
        self.address = f"127.0.0.1:{self.reserved.number}"
        self.url = f"http://{self.address}/berm"
        self.start()

    def start(self):
        with (self.top / "minio.log").open("a") as log:
            self.process = subprocess.Popen(
                [MINIO, "server", "--quiet", "--address", self.address, self.top / "data"],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env={"HOME": str(self.top), "MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET,
                     "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"})
        wait_until(lambda: self.curl("", check=False).returncode == 0, "MinIO", 60)

    def stop(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def curl(self, rest, *flags, content=b"", check=True):
        checksum = hashlib.sha256(content).hexdigest()
        return subprocess.run(
            ["curl", "-qsSf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user",
             f"{USER}:{SECRET}", "-H", f"x-amz-content-sha256: {checksum}",
             *flags, self.url + rest], input=content, capture_output=True, check=check)

    def get(self, name):
        return self.curl(f"/{name}").stdout

    def put(self, name, content):
        self.curl(f"/{name}", "-X", "PUT", "--data-binary", "@-", content=content)

    def names(self, prefix):
        listing = self.curl(f"?list-type=2&prefix={prefix.replace('/', '%2F')}").stdout.decode()
        return re.findall("<Key>(.*?)</Key>", listing)
