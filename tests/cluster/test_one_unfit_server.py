"""Of two servers, one cannot store anything. It says so, and clients go to the other."""

from pathlib import Path

import pytest

from tests.support.programs import Cli, wait_until
from tests.support.s3_proxy import S3Proxy, error
from tests.support.secured import get

HTTP = ("--http", "127.0.0.1:0")


def assert_it_is_passed_over_until_mended(unfit, sound, model, cause, mend):
    assert cause in unfit.cli.fails(5, "--retry-for", "0", "push", model, "alone")
    wait_until(lambda: get(unfit.url + "/readyz")[0] == 503, "the probe to fail")
    assert any("not ready" in line and cause in line for line in unfit.log().splitlines())
    both = Cli(f"{unfit.address},{sound.address}")
    for _ in range(4):
        both("push", model, "m", "--no-reuse")
    assert get(sound.url + "/readyz")[0] == 200

    mend()
    wait_until(lambda: get(unfit.url + "/readyz")[0] == 200, "the server to recover")
    unfit.cli("push", model, "again")


@pytest.mark.parametrize("refused", [("GET", "PUT", "POST"), ("PUT",)], ids=["all", "puts"])
def test_one_whose_keys_are_refused(places, seaweed, start, model, refused):
    sound = start(places, *HTTP)
    with S3Proxy(seaweed.endpoint) as proxy:
        places.flags[-1] = proxy.endpoint
        unfit = start(places, *HTTP)
        proxy.fault = lambda r: (
            error(403, "AccessDenied") if r.method in refused else proxy.forward(r)
        )
        assert_it_is_passed_over_until_mended(
            unfit, sound, model, "AccessDenied", lambda: setattr(proxy, "fault", proxy.forward)
        )


def test_one_whose_spool_is_full(places, start, model, tmp_path):
    spool = tmp_path / "spool"
    spool.mkdir()
    script = 'mount -t tmpfs -o size=96m none "$0" && fallocate -l 90M "$0/filler" && exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, spool]
    sound, unfit = start(places, *HTTP), start(places, *HTTP, data=spool, under=under)
    filler = Path(f"/proc/{unfit.process.pid}/root{spool}/filler")
    assert_it_is_passed_over_until_mended(unfit, sound, model, "spool", filler.unlink)
