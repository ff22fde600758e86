"""A server says at its start whether its bucket keeps the bytes of deleted objects."""

import json
from dataclasses import replace

import pytest

from tests.support.buckets import Minio, aws_client
from tests.support.places import Places
from tests.support.s3_proxy import S3Proxy
from tools.local_cluster import BUCKET


@pytest.fixture
def minio(tmp_path, local_keys):
    with Minio(tmp_path) as running:
        yield running


def with_the_four_permissions(minio):
    actions = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"]
    statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
    keys = aws_client("sts", minio.endpoint).assume_role(
        RoleArn="arn:aws:iam::0:role/test",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )["Credentials"]
    words = "env AWS_ACCESS_KEY_ID={AccessKeyId} AWS_SECRET_ACCESS_KEY={SecretAccessKey}"
    return f"{words} AWS_SESSION_TOKEN={{SessionToken}}".format(**keys).split()


def test_versioning_is_reported_with_or_without_the_right_to_ask(minio, start, tmp_path):
    places, limited = Places(None, minio), with_the_four_permissions(minio)

    def log_at_start(under=()):
        server = start(places, data=tmp_path / "server", under=under)
        assert server.objects() == []
        assert ("version" in server.cli.output("du")) == (
            "version" in server.log().replace(str(tmp_path), "")
        )
        server.stop()
        return server.log()

    def set_versioning(status):
        aws_client("s3", minio.endpoint).put_bucket_versioning(
            Bucket=BUCKET, VersioningConfiguration={"Status": status}
        )

    assert "billed" not in log_at_start() + log_at_start(limited)
    set_versioning("Enabled")
    assert "bucket is versioned" in log_at_start()
    assert "bucket is versioned" in log_at_start(limited)
    set_versioning("Suspended")
    assert "versioning is suspended" in log_at_start()


def test_soft_delete_is_mentioned_only_for_googles_store(seaweed, start):
    assert "billed" not in start(Places(None, seaweed)).log()
    with S3Proxy(seaweed.endpoint) as proxy:

        def as_google(request):
            answer = proxy.forward(request)
            return replace(answer, headers=answer.headers | {"X-GUploader-UploadID": "a"})

        proxy.fault = as_google
        places = Places(None, seaweed)
        places.flags[-1] = proxy.endpoint
        assert "soft delete" in start(places).log()
