"""The x86-64 packages load their own libraries, and use the system's certificate authorities."""

import re
import shutil

import pytest

from tests.packages.support import CONDA_PREFIX, run
from tests.support.buckets import Minio
from tests.support.places import Places
from tests.support.programs import Listener
from tests.support.secured import certify
from tools.local_cluster import KEYS, Postgres

pytestmark = pytest.mark.slow


@pytest.fixture
def usr(unpacked):
    return unpacked["amd64"] / "usr"


@pytest.fixture
def certificate(tmp_path):
    """For 127.0.0.1. Its authority is beside it, as authority.pem."""
    return certify(tmp_path / "certs", "server", certify(tmp_path / "certs", "authority"))


def system_that_trusts(authority, folder):
    """A prefix for a command, which then sees no conda environment and only this authority."""
    folder.mkdir()
    shutil.copy(authority, folder / "ca-certificates.crt")
    run("openssl", "rehash", folder)
    mounts = f"mount --bind {folder} /etc/ssl/certs && mount -t tmpfs none {CONDA_PREFIX}"
    variables = [f"{name}={value}" for name, value in (KEYS | {"HOME": folder}).items()]
    return ["unshare", "-Urm", "sh", "-c", f'{mounts} && exec "$@"', "sh", "env", "-i", *variables]


@pytest.fixture
def trusting(certificate, tmp_path):
    return system_that_trusts(certificate.with_stem("authority"), tmp_path / "trusting")


@pytest.fixture
def distrusting(tmp_path):
    return system_that_trusts(certify(tmp_path, "other"), tmp_path / "distrusting")


@pytest.fixture
def serve(usr, tmp_path):
    return [usr / "bin/tensorkeep-server", "--data", tmp_path / "store", "--listen", "127.0.0.1:0"]


@pytest.mark.parametrize("name", ["tensorkeep", "tensorkeep-server"])
def test_a_program_takes_only_glibc_and_libgcc_from_the_system(name, usr):
    loaded = re.findall(r"(\S+)\.so\S* => (\S+)", run("ldd", usr / "bin" / name))
    carried = {library for library, path in loaded if path.startswith(str(usr))}
    assert {"libgrpc-tensorkeep", "libssl-tensorkeep", "libstdc++-tensorkeep"} <= carried
    glibc = {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
    assert {library for library, _ in loaded} - carried <= glibc | {"libgcc_s"}


def test_no_file_names_the_folder_that_it_was_built_in(usr):
    files = [*usr.glob("bin/*"), *usr.glob("lib/tensorkeep/*.so*")]
    assert len(files) > 2
    assert [file.name for file in files if bytes(CONDA_PREFIX) in file.read_bytes()] == []


def test_the_libraries_are_current_and_come_with_their_licences(usr):
    text = (usr / "share/tensorkeep/third-party-licences.txt").read_text()
    table = re.findall(r"^(\S+) (\d+)\.(\d+)\S* \S+: ", text.partition("=====")[0], re.M)
    versions = {name: (int(major), int(minor)) for name, major, minor in table}
    assert versions["libgrpc"] >= (1, 83)
    assert versions["openssl"] >= (3, 6)
    assert {"cli11", "krb5", "libcurl", "libpq", "libstdcxx"} <= set(versions)
    assert set(re.findall(r"^===== (\S+):", text, re.M)) == set(versions) - {"libsqlite"}


def test_the_client_trusts_the_systems_authorities(usr, serve, certificate, trusting, distrusting):
    tls = ["--tls-cert", certificate, "--tls-key", certificate.with_suffix(".key")]
    with Listener([*distrusting, *serve, *tls]) as server:
        ls = ["TENSORKEEP_TLS=true", usr / "bin/tensorkeep", "--server", server.address, "ls"]
        run(*trusting, *ls)
        assert "certificate" in run(*distrusting, *ls, code=5)


def test_s3_is_checked_against_the_systems_authorities(
    serve, certificate, trusting, distrusting, tmp_path, local_keys
):
    shutil.copy(certificate, certificate.with_name("public.crt"))
    shutil.copy(certificate.with_suffix(".key"), certificate.with_name("private.key"))
    with Minio(tmp_path, certificate.with_stem("authority")) as minio:
        command = [*serve, *Places(None, minio).flags, "--s3-timeout", "1s"]
        assert "certificate" in run(*distrusting, *command, code=1, timeout=60)
        with Listener([*trusting, *command]) as server:
            assert "serving s3://" in server.log()


def test_postgresql_is_checked_against_the_systems_authorities(
    serve, certificate, trusting, distrusting, tmp_path
):
    with Postgres(tmp_path / "postgres") as postgres:
        postgres.sql(f"ALTER SYSTEM SET ssl_cert_file = '{certificate}'")
        postgres.sql(f"ALTER SYSTEM SET ssl_key_file = '{certificate.with_suffix('.key')}'")
        postgres.sql("ALTER SYSTEM SET ssl = on")
        postgres.stop()
        postgres.start()
        command = [*serve, "--catalog", postgres.url() + "?sslmode=verify-full&sslrootcert=system"]
        assert "certificate verify failed" in run(*distrusting, *command, code=1, timeout=60)
        with Listener([*trusting, *command]):
            sessions = "SELECT DISTINCT ssl FROM pg_stat_ssl WHERE pid <> pg_backend_pid()"
            assert postgres.sql(sessions) == ["t"]
