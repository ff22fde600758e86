"""How a server finds its bucket and proves who it is."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.buckets import Minio, aws_client
from tests.support.places import Places
from tests.support.programs import program, run_server
from tests.support.secured import certify
from tools.local_cluster import KEY_ID, SECRET

NO_VARIABLES = ["env", "-uAWS_ACCESS_KEY_ID", "-uAWS_SECRET_ACCESS_KEY"]


@pytest.fixture(scope="module")
def minio(tmp_path_factory, local_keys):
    folder = tmp_path_factory.mktemp("minio")
    authority = certify(folder / "certs", "authority")
    names = "IP:127.0.0.1,DNS:tensorkeep.s3.localhost"
    certificate = certify(folder / "certs", "store", authority, names)
    shutil.copy(certificate, folder / "certs/public.crt")
    shutil.copy(certificate.with_suffix(".key"), folder / "certs/private.key")
    with Minio(folder, authority) as running:
        yield running


def round_trip(server, model, name="m"):
    server.cli("push", model, name, "--no-reuse")
    assert server.cli("pull", name, "-") == model.read_bytes()


def refusal(tmp_path, *flags, under=()):
    result = run_server("--data", tmp_path / "refused", "--s3-timeout", "1s", *flags, under=under)
    assert result.returncode in (1, 2)
    assert result.stderr.count("\n") == 1, result.stderr
    assert SECRET not in result.stderr
    return result.stderr


def test_minio_passes_the_conformance_suite(minio, tmp_path):
    with Minio(tmp_path) as plain:
        environment = os.environ | {"TENSORKEEP_TEST_S3_ENDPOINT": plain.endpoint}
        command = [*program("server-tests"), "--gtest_filter=S3/*"]
        output = subprocess.check_output(command, env=environment, text=True)
    assert "[       OK ] S3/" in output


@pytest.mark.parametrize(("addressing", "checksum"), [("path", "md5"), ("virtual", "crc32")])
def test_tls_with_either_addressing_and_checksum(minio, start, model, addressing, checksum):
    places = Places(None, minio)
    if addressing == "virtual":
        # The certificate is not valid for this name without the bucket's before it.
        places.flags[-1] = f"https://s3.localhost:{minio.port}/"
    flags = ("--s3-ca", minio.authority, "--s3-addressing", addressing, "--s3-checksum", checksum)
    server = start(places, *flags)
    round_trip(server, model)
    assert len(server.objects()) == 3
    server.cli("rm", "m", "--purge")
    assert server.objects() == []


def test_a_certificate_from_another_authority_is_refused(minio, tmp_path):
    other = certify(tmp_path, "other")
    assert "certificate" in refusal(tmp_path, *Places(None, minio).flags, "--s3-ca", other)


def test_temporary_keys_are_read_again_when_their_file_changes(minio, start, model, tmp_path):
    def write_keys(actions, encoding="utf-8"):
        policy = '{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":[%s],'
        policy += '"Resource":["arn:aws:s3:::*"]}]}'
        keys = aws_client("sts", minio.endpoint, minio.authority).assume_role(
            RoleArn="arn:aws:iam::0:role/test", RoleSessionName="test", Policy=policy % actions
        )["Credentials"]
        text = "[default]\naws_access_key_id = another\n\n; for the store\n[ keep ]\n"
        text += "AWS_ACCESS_KEY_ID={AccessKeyId}\n  aws_secret_access_key = {SecretAccessKey} \n"
        text += 'aws_session_token = "{SessionToken}"'
        (tmp_path / "new").write_text(text.format(**keys), encoding, newline="\r\n")
        (tmp_path / "new").replace(tmp_path / "keys")

    # These are all that the manual says a server needs.
    write_keys('"s3:GetObject","s3:PutObject","s3:DeleteObject","s3:ListBucket"', "utf-8-sig")
    variables = [f"AWS_SHARED_CREDENTIALS_FILE={tmp_path}/keys", "AWS_PROFILE=keep"]
    variables.append(f"AWS_CA_BUNDLE={minio.authority}")
    server = start(Places(None, minio), under=[*NO_VARIABLES, *variables])
    round_trip(server, model)
    server.cli("rm", "m", "--purge")

    (tmp_path / "keys").write_text("[keep]\naws_access_key_id = half")
    round_trip(server, model)
    write_keys('"s3:GetObject"')
    assert "AccessDenied" in server.cli.fails(5, "--retry-for", "0s", "push", model, "n")
    write_keys('"s3:*"', "utf-16")
    round_trip(server, model, "o")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (None, "there are no keys"),
        (f"[other]\naws_access_key_id={KEY_ID}", 'no profile "default"'),
        (f"[default]\naws_access_key_id={KEY_ID}", "secret access key is missing"),
        (f"[default]\naws_access_key_id=a # me\naws_secret_access_key={SECRET}", "one word"),
        (f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key=wrong", "Signature"),
    ],
)
def test_keys_that_cannot_work_are_refused_with_the_cause(seaweed, tmp_path, file, message):
    if file:
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/credentials").write_text(file)
    under = [*NO_VARIABLES, f"HOME={tmp_path}"]
    assert message in refusal(tmp_path, *Places(None, seaweed).flags, under=under)


def test_a_missing_bucket_is_not_taken_for_an_empty_store(seaweed, tmp_path):
    flags = ("--store", "s3://mistyped/a", "--s3-endpoint", seaweed.endpoint)
    assert "NoSuchBucket" in refusal(tmp_path, *flags)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--store", "bucket/a"),
        ("--store", "s3://bucket/a b"),
        ("--store", "s3://bucket/../a"),
        ("--s3-endpoint", "127.0.0.1:9000"),
        ("--s3-endpoint", f"http://me:{SECRET}@127.0.0.1"),
        ("--s3-region", "eu west"),
        ("--catalog", f"mysql://me:{SECRET}@127.0.0.1"),
    ],
)
def test_a_mistyped_place_names_its_setting(tmp_path, flag, value):
    assert f"{flag}: " in refusal(tmp_path, flag, value, under=["unshare", "-Urn"])


def test_a_listing_goes_past_its_first_page(places, postgres, start, model, tmp_path):
    # These sort before every object of the store.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: (places.objects / f"-{i}+&").write_bytes(b"x"), range(1100)))
    start(places).cli("push", model, "m")
    flags = [*Places(postgres, None).flags, *places.store_flags]
    output = run_server("adopt", "--data", tmp_path / "new", *flags).stdout
    assert "recovered default/m@1" in output
    assert "1100 objects" in output


def test_a_store_at_a_buckets_root_and_one_below_it_do_not_see_each_other(
    minio, start, model, tmp_path
):
    aws_client("s3", minio.endpoint, minio.authority).create_bucket(Bucket="nested")
    flags = ["--s3-endpoint", minio.endpoint, "--s3-ca", minio.authority, "--store"]
    inner = start(None, *flags, "s3://nested/prod")
    round_trip(inner, model, "inner")
    outer = start(None, *flags, "s3://nested")
    round_trip(outer, model, "outer")
    outer.stop()
    rebuilt = run_server("rebuild", "--force", "--data", outer.data, *flags, "s3://nested").stdout
    assert "recovered default/outer@1" in rebuilt
    assert "inner" not in rebuilt
    inner.stop()
    again = start(None, *flags, "s3://nested/prod", data=inner.data)
    assert again.cli("pull", "inner", "-") == model.read_bytes()
