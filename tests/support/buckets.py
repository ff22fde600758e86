"""What is in an S3 store, as boto3 sees it; and MinIO, as a second such store."""

import fnmatch
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import boto3
from botocore.config import Config

from tools.local_cluster import BUCKET, KEY_ID, PROGRAMS, SECRET, Service, free_ports, make_bucket


def aws_client(service, endpoint, authority=None, **config):
    return boto3.client(
        service,
        endpoint_url=endpoint,
        aws_access_key_id=KEY_ID,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
        verify=authority and str(authority),
        config=Config(proxies={}, request_checksum_calculation="when_required", **config),
    )


@dataclass(frozen=True, order=True)
class S3Path:
    """As much of a Path as the tests use on a store's objects."""

    key: str
    client: object = field(compare=False, repr=False)

    def __truediv__(self, name):
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self):
        return self.key.rpartition("/")[2]

    def sizes(self):
        """Of the objects below it, by name."""
        lister = self.client.get_paginator("list_objects_v2")
        pages = lister.paginate(Bucket=BUCKET, Prefix=f"{self.key}/", Delimiter="/")
        listed = (each for page in pages for each in page.get("Contents", []))
        return {each["Key"].removeprefix(f"{self.key}/"): each["Size"] for each in listed}

    def glob(self, pattern):
        return [self / name for name in fnmatch.filter(self.sizes(), pattern)]

    def stat(self):
        head = self.client.head_object(Bucket=BUCKET, Key=self.key)
        return SimpleNamespace(st_size=head["ContentLength"])

    def read_bytes(self):
        return self.client.get_object(Bucket=BUCKET, Key=self.key)["Body"].read()

    def write_bytes(self, data):
        self.client.put_object(Bucket=BUCKET, Key=self.key, Body=bytes(data))

    def unlink(self):
        self.client.delete_object(Bucket=BUCKET, Key=self.key)


class Minio(Service):
    """With TLS if FOLDER/certs has public.crt and private.key."""

    def __init__(self, folder, authority=None):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.authority = authority
        self.endpoint = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "DOMAIN": "s3.localhost"}
        settings |= {"UPDATE": "off", "BROWSER": "off"}
        command = ["env", *(f"MINIO_{key}={value}" for key, value in settings.items())]
        command += [PROGRAMS / "bin/minio", "server", "--certs-dir", folder / "certs"]
        command += ["--address", f"127.0.0.1:{self.port}", folder / "data"]
        trust = ["--cacert", authority] if authority else []
        self.launch(command, lambda: make_bucket(self.endpoint, *trust))
