"""A database and a prefix for one store."""

import os
import secrets

from tests.support.buckets import S3Path, aws_client
from tools.local_cluster import BUCKET


class Places:
    """Either half stays in the server's folder if its service is None."""

    def __init__(self, postgres, s3):
        self.name = f"t{secrets.token_hex(8)}"
        self.postgres, self.objects = postgres, None
        self.catalog_flags, self.store_flags = [], []
        if postgres:
            postgres.sql(f"CREATE DATABASE {self.name}")
            self.catalog_flags = ["--catalog", postgres.url(self.name)]
        if s3:
            client = aws_client("s3", s3.endpoint, getattr(s3, "authority", None))
            self.objects = S3Path(self.name, client)
            self.store_flags = ["--store", f"s3://{BUCKET}/{self.name}"]
            self.store_flags += ["--s3-endpoint", s3.endpoint]
        self.flags = self.catalog_flags + self.store_flags

    def sql(self, statement):
        return self.postgres.sql(statement, self.name)

    def number(self, query):
        return int(self.sql(query)[0])


def use_local_keys(patch, keys):
    """Servers then reach no store but the test's own, and with no keys of the user's."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    for name, value in (keys | {"no_proxy": "*"}).items():
        patch.setenv(name, value)
