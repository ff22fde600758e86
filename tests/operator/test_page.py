"""The page in Chromium. Screenshots are left in build/screenshots."""

import math
import sqlite3
import time
from contextlib import closing

import grpc
import pytest
import torch
import xxhash
from safetensors.torch import save_file

from tests.support.browser import Browser
from tests.support.programs import ROOT, Cli, Server, wait_until
from tests.support.secured import ADMIN, ADMIN_FLAGS

FLAGS = ("--http", "127.0.0.1:0", "--capacity", "200MB")
MARKUP = '<img src=x onerror="document.title=1">.weight'


@pytest.fixture(scope="module")
def browser():
    with Browser() as running:
        yield running


def model():
    sizes = {"model.embed": 150_000, "model.head": 150_000}
    sizes |= {
        f"model.layers.{i}.{part}": 30_000 for i in range(12) for part in ("attention", "mlp")
    }
    weights = {f"{name}.weight": torch.randn(size).bfloat16() for name, size in sizes.items()}
    moments = {name.replace("model", "optim"): torch.randn(len(t)) for name, t in weights.items()}
    return weights | moments


@pytest.fixture(scope="module")
def store(tmp_path_factory, pb):
    """Three runs whose bytes came evenly over the last five days, and a save in flight."""
    folder = tmp_path_factory.mktemp("page")
    path = folder / "model.safetensors"
    with Server(folder / "store", *FLAGS) as server:
        tk = Cli(server.address)
        for name in (
            "vision/resnet@best",
            "vision/vit",
            *(f"team/llama@{n}000" for n in range(1, 9)),
        ):
            tensors = model()
            if name.endswith("8000"):
                tensors["model.layers.7.mlp.weight"][:3] = math.nan
            save_file(tensors, path)
            tk("push", path, name)
        tk("quota", "vision", "50MB")
        server.stop()
    with closing(sqlite3.connect(folder / "store/catalog.db")) as catalog, catalog:
        catalog.execute("DELETE FROM usage_history")
        notes = "INSERT INTO usage_history SELECT name, ?, stored_bytes * ? / 20 FROM projects"
        catalog.executemany(notes, [(time.time() // 60 - 360 * (20 - i), i) for i in range(21)])

    with (
        Server(folder / "store", *FLAGS) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub = pb.CheckpointServiceStub(channel)
        shards = [pb.Shard(offset=[i * 9999], shape=[9999], writer=i) for i in range(24)]
        blob = pb.Blob(dtype=pb.DTYPE_UINT8, shape=[24 * 9999])
        request = pb.BeginRequest(
            name="team/llama@9000", manifest=pb.Manifest(blobs=[blob], shards=shards)
        )
        (begun,) = stub.Begin(iter([request]))
        chunk = {"data": bytes(9999), "checksums": xxhash.xxh3_128_digest(bytes(9999))}
        for segment in set(range(24)) - {5, 17, 18}:
            opening = {"upload_id": begun.upload_id, "segment": segment, "byte_order": 1}
            stub.Write(iter([pb.WriteRequest(**opening, **chunk)]))
        yield server


@pytest.mark.parametrize("width", [1280, 390])
def test_it_shows_the_store_at_laptop_and_phone_widths(browser, store, width):
    browser.set_width(width)
    browser.show(store.url)
    browser.set_width(width, browser.execute_script("return document.body.scrollHeight"))
    (ROOT / "build/screenshots").mkdir(exist_ok=True)
    browser.save_screenshot(ROOT / f"build/screenshots/page-{width}.png")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.get_log("browser") == []
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert all(url.startswith(store.url) for url in fetched)

    # 61.6 MB came in five days, so the other 138 MB take eleven.
    assert "61.6 MB" in browser.text("#space")
    assert "in 11 days" in browser.text("#space")
    assert len(browser.all("#plot .full")) == 1
    assert "waits for 3 writers of 24" in browser.text("#uploads")
    assert browser.text("#checkpoint-name") == "team/llama@8000 3 NaN"
    assert [tile.get_attribute("title") for tile in browser.all(".tile.nan")] == [
        "model.layers.7: 120 kB in 2 tensors, 3 NaN"
    ]
    areas = {
        t.get_attribute("title").split(":")[0]: t.rect["width"] * t.rect["height"]
        for t in browser.all(".tile")
    }
    assert areas["optim.embed"] / areas["model.layers.0"] == pytest.approx(5, rel=0.1)


def test_its_links_and_the_forecast_work(browser, store):
    browser.set_width(1280)
    browser.show(store.url)
    browser.find_element("link text", "vision").click()
    wait_until(lambda: "quota of 50.0 MB" in browser.text("#space"), "the project")
    assert "llama" not in browser.text("#runs")
    browser.find_element("link text", "vision/resnet").click()
    wait_until(lambda: "1, best" in browser.text("#checkpoints"), "the run")

    assert "5.88 TB" in browser.text("#forecast")
    (parameters,) = browser.all("[name=params]")
    for typed, expected in [("100k", "It fits."), ("many", '"many"')]:
        parameters.clear()
        parameters.send_keys(typed)
        wait_until(lambda expected=expected: expected in browser.text("#forecast"), expected)


def test_it_tells_namesakes_apart_and_shows_origins_and_the_trash(browser, tmp_path, write):
    with Server(tmp_path / "store", *FLAGS) as server:
        tk = Cli(server.address)
        for step in (1, 2, 3):
            tk("push", write({"w": torch.randn(9)}), f"m@{step}", "--note", f"why={MARKUP}")
        tk("tag", "m@2", "old")
        old = tk.json("show", "m@2")["id"]
        tk("rollback", "m@1")
        new = tk.json("cp", "m@1", "m@2")["id"]
        tk("rm", "m@3")

        browser.set_width(1280)
        browser.show(server.url)
        facts = browser.text("#checkpoint-facts")
        assert all(words in facts for words in (new, "from default/m@1", f"why: {MARKUP}"))
        assert "default/m@3\tdeleted" in browser.text("#trash")
        browser.find_element("link text", "2, old").click()
        wait_until(lambda: old in browser.text("#checkpoint-facts"), "the superseded one")
        assert browser.all("img") == []


def test_it_asks_for_a_token_and_names_stay_text(browser, tmp_path, write):
    with Server(tmp_path / "store", *FLAGS, *ADMIN_FLAGS) as server:
        tk = Cli(server.address, token=ADMIN)
        tk("push", write({MARKUP: torch.ones(9)}), "m")
        server.objects("*.segment")[0].unlink()
        tk("verify", code=6)

        browser.show(server.url)
        assert not browser.all("main")[0].is_displayed()
        browser.all("[name=token]")[0].send_keys("wrong\n")
        wait_until(lambda: "is not known" in browser.text("#problem"), "the refusal")
        browser.all("[name=token]")[0].send_keys(ADMIN + "\n")
        wait_until(lambda: browser.all(".tile"), "the treemap")
        assert MARKUP in browser.text("#checkpoint-facts")
        assert MARKUP.removesuffix(".weight") in browser.text(".tile")
        assert (browser.all("img"), browser.title) == ([], "Tensorkeep")
        assert ADMIN not in browser.current_url


def test_it_plots_metrics_with_branches_and_tags_and_searches(browser, tmp_path, write):
    with Server(tmp_path / "store", *FLAGS) as server:
        tk, path = Cli(server.address), write({"w": torch.randn(9)})

        def push(steps, offset=0):
            for step in steps:
                tk("push", path, f"team/llama@{step}00", "--metric", f"loss={offset + 9 / step}")
            tk("metric", "team/llama", "<b>odd</b>=nan")

        tk("push", path, "team/other@golden")
        tk("retain", "team/llama", "--last", "4")
        push(range(1, 9), offset=0.5)
        tk("tag", "team/llama@500", "warm")
        tk("rollback", "team/llama@500")
        push(range(6, 13))

        browser.set_width(1280)
        browser.show(server.url)
        assert len(browser.all("#curves .dot")) == 15
        assert len(browser.all("#curves .dot.superseded")) == 3
        assert len(browser.all("#curves .dot:not(.removed)")) == 5
        assert len(browser.all("#curves .curve.superseded")) == 1
        assert all(words in browser.text("#curves") for words in ("warm", "1,200", "<b>odd</b>"))
        (ROOT / "build/screenshots").mkdir(exist_ok=True)
        browser.all("#metrics")[0].screenshot(str(ROOT / "build/screenshots/metrics.png"))
        browser.all("#curves .dot:not(.removed)")[0].click()
        wait_until(lambda: "llama@500" in browser.text("#checkpoint-name"), "the tagged one")

        for typed, shown in (("GOLD", "team/other"), ("lam", "team/llama"), ("%", "No run or tag")):
            browser.all("#search")[0].clear()
            browser.all("#search")[0].send_keys(typed)
            wait_until(
                lambda shown=shown: (
                    shown in browser.text("#runs") and len(browser.all("#runs a")) < 2
                ),
                f"the search for {typed}",
            )
