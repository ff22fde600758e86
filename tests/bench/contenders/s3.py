"""Clients of an S3 store."""

import base64
import hashlib
import http.client
import ssl
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import torch.distributed.checkpoint as dcp
from s3torchconnector import S3Checkpoint, S3ClientConfig
from s3torchconnector.dcp import S3StorageReader, S3StorageWriter

from tests.bench.contenders.base import Contender, FileToFile
from tests.support.buckets import S3Path, aws_client
from tools.local_cluster import BUCKET, KEY_ID, PROGRAMS, SECRET

PREFIX = "peer"
CRT = {"region": "us-east-1", "s3client_config": S3ClientConfig(force_path_style=True)}
# Each has a parameter in boto3, a header, and a function.
CHECKSUMS = {
    "md5": ("ContentMD5", "Content-MD5", lambda data: hashlib.md5(data).digest()),
    "crc32": ("ChecksumCRC32", "x-amz-checksum-crc32", lambda data: zlib.crc32(data).to_bytes(4)),
}


class InS3(Contender):
    kind = "peer"
    is_networked = True

    def __init__(self, name, workload, store):
        super().__init__(name, workload, store.folder, [store])
        self.endpoint = store.endpoint
        self.authority = getattr(store, "authority", None)
        self.s3 = aws_client("s3", store.endpoint, self.authority, signature_version="s3v4")

    def forget(self):
        for path in S3Path(PREFIX, self.s3).glob("*"):
            path.unlink()


class BareRequests(InS3):
    """The state's bytes as objects of 64 MiB, four at a time, with no names and no copy."""

    def __init__(self, name, workload, store, checksum=None):
        super().__init__(name, workload, store)
        self.checksum = checksum

    def _each_object(self, operation, data, exchange):
        def move(at):
            where, part, headers = (
                {"Bucket": BUCKET, "Key": f"{PREFIX}/{at}"},
                data[at:][: 2**26],
                {},
            )
            if self.checksum and operation == "put_object":
                parameter, header, compute = CHECKSUMS[self.checksum]
                where[parameter] = headers[header] = base64.b64encode(compute(part)).decode()
            url = urlsplit(self.s3.generate_presigned_url(operation, where))
            if self.authority:
                trust = ssl.create_default_context(cafile=self.authority)
                connection = http.client.HTTPSConnection(url.netloc, context=trust)
            else:
                connection = http.client.HTTPConnection(url.netloc)
            exchange(connection, f"{url.path}?{url.query}", part, headers)
            connection.close()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(move, range(0, len(data), 2**26)))

    def save(self):
        def put(connection, path, part, headers):
            connection.request("PUT", path, part, headers)
            assert connection.getresponse().status == 200

        self._each_object("put_object", self.workload.state.data, put)

    def load(self):
        def get(connection, path, part, _):
            connection.request("GET", path)
            assert connection.getresponse().readinto(part) == len(part)

        self._each_object("get_object", self.workload.state.data, get)


class AwsRuntime(InS3):
    """The state's bytes as one object, through the AWS Common Runtime's client."""

    URL = f"s3://{BUCKET}/{PREFIX}/state"

    def save(self):
        data = self.workload.state.data
        with S3Checkpoint(endpoint=self.endpoint, **CRT).writer(self.URL) as writer:
            for at in range(0, len(data), 2**23):
                writer.write(data[at : at + 2**23])

    def load(self):
        with S3Checkpoint(endpoint=self.endpoint, **CRT).reader(self.URL) as reader:
            reader.readinto(self.workload.state.data)


class DcpInS3(InS3):
    """It finds the endpoint in AWS_ENDPOINT_URL."""

    URL = f"s3://{BUCKET}/{PREFIX}"

    def save(self):
        dcp.save(self.state, storage_writer=S3StorageWriter(path=self.URL, thread_count=4, **CRT))

    def load(self):
        dcp.load(self.state, storage_reader=S3StorageReader(path=self.URL, **CRT))


class MinioClient(FileToFile, InS3):
    REMOTE = f"store/{BUCKET}/{PREFIX}/state"

    def _copy(self, source, target):
        alias = self.endpoint.replace("//", f"//{KEY_ID}:{SECRET}@")
        mc = ["env", f"MC_HOST_store={alias}", PROGRAMS / "bin/mc", "--quiet"]
        return self.run([*mc, "--config-dir", self.folder / "mc", "cp", source, target])

    def save(self):
        return self._copy(self.workload.state.path, self.REMOTE)

    def load(self):
        return self._copy(self.REMOTE, self.copy)
