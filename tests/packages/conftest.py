import pytest

from tests.packages.support import PACKAGES, deb, run


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """For each architecture, a folder with the files of all its packages."""
    roots = {arch: tmp_path_factory.mktemp(arch) for arch in ("amd64", "s390x")}
    for arch, root in roots.items():
        for package in PACKAGES[arch]:
            run("dpkg", "--extract", deb(package, arch), root)
    return roots
