"""A real store behind a proxy that misbehaves."""

import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from botocore.retries import standard

import tensorkeep as tk
from tests.support.places import Places
from tests.support.programs import Cli, run_server, wait_until
from tests.support.s3_proxy import Answer, S3Proxy, error
from tests.support.secured import get


@pytest.fixture
def proxy(seaweed):
    with S3Proxy(seaweed.endpoint) as running:
        yield running


@pytest.fixture
def places(seaweed, proxy):
    places = Places(None, seaweed)
    places.flags[-1] = proxy.endpoint
    return places


def flipped(data):
    return bytes([data[0] ^ 1]) + data[1:] if data else data


def unless_reading_chunks(proxy, fault):
    def answer(request):
        is_chunks = request.path.endswith(".segment") and "range" in request.headers
        return fault(request) if is_chunks else proxy.forward(request)

    return answer


def test_readers_share_fetches_and_the_cache_is_checked(start, places, proxy):
    def fetches():
        found = [each for each in proxy.requests if each.path.endswith(".segment")]
        proxy.requests.clear()
        return len(found)

    def load(_=None):
        assert torch.equal(tk.load("r", server=server.address)["w"], weights)

    server, weights = start(places), torch.randn(2**22)
    tk.save({"w": weights}, "r", server=server.address)
    fetches()
    load()
    for_one = fetches()
    server.stop()
    server = start(places, data=server.data)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(load, range(8)))
    assert 0 < fetches() <= 2 * for_one

    descriptors = Path(f"/proc/{server.process.pid}/fd")
    cache = next(
        each for each in descriptors.iterdir() if "tensorkeep-cache" in each.readlink().name
    )
    wait_until(lambda: cache.stat().st_size >= weights.nbytes, "the cache to be written")
    load()
    assert fetches() == 0
    with cache.open("r+b") as file:
        file.write(b"rot")
    load()
    assert fetches() > 0
    assert not server.cli.json("ls")[0]["damaged"]

    # Verification judges the bucket, whatever the cache has.
    [segment] = server.objects("*.segment")
    segment.write_bytes(flipped(segment.read_bytes()))
    assert "checksum" in server.cli.output("verify", "r")


FAULTS = {
    "slow down": lambda forward, request: error(503, "SlowDown"),
    "bad gateway": lambda forward, request: Answer(502, b"<html>nginx</html>"),
    "no answer": lambda forward, request: None,
    "answer lost": lambda forward, request: forward(request) and None,
    "answer cut": lambda forward, request: replace(forward(request), cut_at=10),
    "body changed": lambda forward, request: forward(replace(request, body=flipped(request.body))),
    "keys expired": lambda forward, request: error(400, "ExpiredToken"),
    "timeout": lambda forward, request: Answer(408),
    "throttled": lambda forward, request: error(400, "ThrottlingException"),
    "error in a success": lambda forward, request: error(200, "InternalError"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_request_fails_twice_and_no_client_notices(proxy, places, start, model, fault):
    tries = Counter()

    def answer(request):
        same = request.method, request.path, request.headers.get("range"), len(request.body)
        tries[same] += 1
        # SeaweedFS checks a body's checksum only for a put.
        spared = fault == "body changed" and request.method != "PUT"
        # What a successful range holds is the object.
        spared |= fault == "error in a success" and "range" in request.headers
        if tries[same] % 3 == 0 or spared:
            return proxy.forward(request)
        return FAULTS[fault](proxy.forward, request)

    proxy.fault = answer
    server = start(places, "--segment-size", "8MiB")
    assert server.cli.json("push", model, "m")["sent_bytes"] == model.stat().st_size
    assert server.cli("pull", "m", "-") == model.read_bytes()
    server.cli("rm", "m", "--purge")
    assert server.objects() == []


def test_every_code_that_botocore_retries_is_retried(proxy, places, tmp_path):
    codes = [
        *standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES,
        *standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES,
    ]
    assert "ThrottlingException" in codes
    proxy.fault = lambda request: (
        error(400, codes.pop()) if codes and len(proxy.requests) % 2 else proxy.forward(request)
    )
    while codes:
        result = run_server("rebuild", "--force", "--data", tmp_path / "data", *places.flags)
        assert result.returncode == 0, result.stderr


def test_a_temporary_redirect_is_followed_and_signed_again(seaweed, proxy, places, start, model):
    with S3Proxy(seaweed.endpoint) as other:
        # The store checks each signature, which covers the host and the query.
        proxy.fault = lambda r: Answer(307, headers={"Location": other.endpoint + r.path})
        server = start(places)
        server.cli("push", model, "m")
        assert server.cli("pull", "m", "-") == model.read_bytes()
        server.cli("rm", "m", "--purge")
        assert server.objects() == []
        assert {r.headers["host"] for r in other.requests} == {f"127.0.0.1:{other.server_port}"}


def test_a_circle_of_redirects_ends(proxy, places, tmp_path):
    proxy.fault = lambda request: Answer(307, headers={"Location": request.path})
    flags = ["--listen", "127.0.0.1:0", "--s3-timeout", "1s", *places.flags]
    result = run_server("--data", tmp_path / "data", *flags)
    assert (result.returncode, "redirects more than 5 times" in result.stderr) == (1, True)


def test_clients_pass_over_a_server_that_the_store_refuses(postgres, seaweed, proxy, start, model):
    places = Places(postgres, seaweed)
    good = start(places, "--segment-size", "8MiB")
    places.flags[-1] = proxy.endpoint
    # With this timeout, a retry within the server would outlast the test.
    refused = start(places, "--segment-size", "8MiB", "--s3-timeout", "1h")
    proxy.fault = lambda request: error(403, "AccessDenied")
    assert "AccessDenied" in refused.cli.fails(5, "--retry-for", "0s", "push", model, "alone")
    both = Cli(f"{refused.address},{good.address}")
    for _ in range(5):
        both("push", model, "m", "--no-reuse")
        assert both("pull", "m", "-") == model.read_bytes()


def test_a_request_that_stands_still_is_given_up(proxy, places, start, model):
    server = start(places, "--s3-timeout", "1s")
    released = threading.Event()

    def hold_the_first_segment(request):
        if request.method == "PUT" and request.path.endswith(".segment"):
            proxy.fault = proxy.forward
            released.wait()
            return None
        return proxy.forward(request)

    proxy.fault = hold_the_first_segment
    server.cli("push", model, "m")
    released.set()
    assert server.cli("pull", "m", "-") == model.read_bytes()


def test_a_store_that_is_down_is_an_outage_and_is_asked_ever_less(proxy, places, start, model):
    server = start(places, "--s3-timeout", "1s", "--http", "127.0.0.1:0")
    server.cli("push", model, "m")
    proxy.requests.clear()
    proxy.fault = lambda request: error(503, "SlowDown")
    with pytest.raises(tk.UnavailableError, match=r"not ready.*SlowDown"):
        tk._client.connect(server.address, retry_seconds=0).open("m")
    assert 2 <= sum(request.path.endswith(".manifest") for request in proxy.requests) <= 8
    wait_until(lambda: get(server.url + "/readyz")[0] == 503, "the server to notice")
    proxy.fault = proxy.forward
    wait_until(lambda: get(server.url + "/readyz")[0] == 200, "the server to recover")
    assert server.cli.json("show", "m@healthy")["name"] == "default/m@1"


@pytest.mark.parametrize(
    ("answer", "code"),
    [(Answer(404), 1), (error(404, "NoSuchBucket"), 1), (error(403, "Denied"), 5)],
)
def test_only_the_stores_own_word_makes_an_object_missing(
    proxy, places, start, model, answer, code
):
    server = start(places)
    server.cli("push", model, "m")
    proxy.fault = unless_reading_chunks(proxy, lambda request: answer)
    assert f"HTTP {answer.status}" in server.cli.fails(
        code, "--retry-for", "0s", "cat", "m", "layer.0"
    )
    proxy.fault = proxy.forward
    server.cli("show", "m@healthy")
    server.objects("*.segment")[0].unlink()
    assert "missing from the store" in server.cli.fails(6, "cat", "m", "layer.0")


def test_bytes_that_change_on_the_way_are_never_served(proxy, places, start, model):
    server = start(places)
    server.cli("push", model, "m")

    def change(request):
        answer = proxy.forward(request)
        return replace(answer, body=flipped(answer.body)) if len(answer.body) > 2**19 else answer

    proxy.fault = change
    assert "does not match" in server.cli.fails(6, "cat", "m", "layer.1")
    proxy.fault = proxy.forward
    server.cli("verify")
    assert server.cli("pull", "m@healthy", "-") == model.read_bytes()


def test_a_deletion_that_fails_within_a_success_keeps_its_row(proxy, places, start, model):
    server = start(places)
    server.cli("push", model, "m")
    refusal = b"<DeleteResult><Error><Key>k</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    proxy.fault = lambda r: Answer(200, refusal) if r.method == "POST" else proxy.forward(r)
    assert "AccessDenied" in server.cli.fails(1, "rm", "m", "--purge")
    assert len(server.objects()) == 3
    proxy.fault = proxy.forward
    wait_until(lambda: server.objects() == [], "collection")


def test_short_and_empty_pages_do_not_end_a_listing(proxy, places, start, model, tmp_path):
    server = start(places)
    server.cli("push", model, "m")
    server.stop()

    def one_at_a_time(request):
        if "list-type" not in request.path or ".journal" in request.path:
            return proxy.forward(request)
        keys = [path.key for path in places.objects.glob("*")]
        page = int((re.findall(r"token=a%2Fb%2B%26(\d+)%3D", request.path) or [0])[0])
        text = f"<IsTruncated>{str(page < 2 * len(keys) - 1).lower()}</IsTruncated>"
        text += f"<NextContinuationToken>a/b+&amp;{page + 1}=</NextContinuationToken>"
        text += f"<Contents><Key>{keys[page // 2]}</Key></Contents>" if page % 2 else ""
        return Answer(200, f"<ListBucketResult>{text}</ListBucketResult>".encode())

    proxy.fault = one_at_a_time
    rebuilt = run_server("adopt", "--data", tmp_path / "new", *places.flags)
    assert "recovered default/m@1" in rebuilt.stdout


def ranges_read(proxy):
    """Their sizes, leaving out the small reads of indexes."""
    asked = (r.headers.get("range", "") for r in proxy.requests if r.path.endswith(".segment"))
    ends = (map(int, re.findall(r"\d+", each)) for each in asked if each)
    return [size for first, last in ends if (size := last + 1 - first) > 2**18]


def test_reads_are_merged_and_fetched_ahead_and_a_slice_costs_its_chunks(proxy, places, start):
    server = start(places, "--s3-cache", "0")
    state = {f"t{i}": torch.randn(2**14) for i in range(256)} | {"w": torch.randn(8, 2**18)}
    tk.save(state, "m", server=server.address)
    together = threading.Barrier(3)

    def wait_for_the_others(request):
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        if last - first > 2**20:
            together.wait(timeout=15)
        return proxy.forward(request)

    proxy.requests.clear()
    proxy.fault = unless_reading_chunks(proxy, wait_for_the_others)
    torch.testing.assert_close(tk.load("m", server=server.address), state)
    assert ranges_read(proxy) == [8 * 2**20] * 3

    proxy.requests.clear()
    proxy.fault = proxy.forward
    assert (
        server.cli("cat", "m", "w", "--slice", "2:4,5:9") == state["w"][2:4, 5:9].numpy().tobytes()
    )
    assert ranges_read(proxy) == [2 * 2**20]
