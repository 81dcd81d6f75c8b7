"""s3fs, gcsfs, adlfs and fsspec's HTTP client under the behaviour suite, and what is their own."""

from random import Random

import pytest

from support import servers
from support.backends import CLIENTS, host_on, on
from support.proxy import proxy_for
from tfhost.conformance.filesystem import RULES, check_rule

DATA = Random(0).randbytes(11_000_000)


@on(*CLIENTS)
def test_every_rule_passes_and_leaves_nothing(place):
    backend = place.router.backend(place.root)
    outcomes = [check_rule(rule, backend, place.root) for rule in RULES.keys() - {"map-file"}]
    assert [each for each in outcomes if each.status != "pass"] == []
    assert set(place.keys()) <= {""}


@on("http")
@pytest.mark.parametrize("way", ["", "/moved", "/no-ranges"])
def test_the_rules_for_reading_over_http(place, way):
    backend, disk = place.router.backend(place.root), place.router.backend("")
    setup = (disk, str(place.store.folder))
    rules = [rule for rule in RULES if rule.startswith(("read-", "no-leaked"))]
    rules += ["stat-file", "stat-missing"]
    rules.remove("read-directory")
    outcomes = [check_rule(rule, backend, place.bucket + way, setup=setup) for rule in rules]
    assert [each for each in outcomes if each.status != "pass"] == []


@on(*CLIENTS)
def test_a_large_file_goes_up_in_parts_and_on_after_a_sync(place):
    with place.fs.open(place.uri("f"), "wb") as file:
        file.write(DATA)
        file.flush()
        assert place.keys() == []
        file.sync()
        assert place.get("f") == DATA
        file.write(b"more")
    assert place.get("f") == DATA + b"more"


@on("adlfs")
@pytest.mark.parametrize("data", [b"new", DATA], ids=["small", "large"])
def test_an_append_blob_is_replaced(place, data):
    def refuse_as_azure_does(method, path, headers):
        """Azurite would let a small block blob take an append blob's place."""
        is_deleted = any(each == "DELETE" for each, *_ in proxy.requests)
        return 409 if method == "PUT" and path.endswith("/f") and not is_deleted else None

    with place.fs.open(place.uri("f"), "ab") as file:
        file.write(b"old")
    with (
        proxy_for(place.store) as proxy,
        host_on("adlfs", servers.Azure(proxy.server_port)) as host,
    ):
        proxy.before = refuse_as_azure_does
        host.fs.pipe_file(place.uri("f"), data)
    assert (place.keys(), place.get("f")) == (["f"], data)


@on(*CLIENTS)
def test_the_requests_of_a_client(place):
    client = place.router.mount(place.root).client
    for key in ("a", "d/b", "d/c#1"):
        client.put(place.uri(key), key.encode())
    listed = dict(client.list(place.root, recursive=True, limit=2))
    assert list(listed) == ["a", "d/b", "d/c#1"]
    assert listed["a"][1:3] == client.head(place.uri("a"))[1:3]
    assert listed["a"].md5 == "0cc175b9c0f1b6a831c399e269772661"
    assert client.read(place.uri("d/c#1"), listed["d/c#1"], 1, 3) == b"/c#"
    client.copy(place.uri("d/c#1"), listed["d/c#1"], place.uri("e"))
    client.delete_many([(place.uri(key), info.tag) for key, info in listed.items()])
    assert (place.keys(), place.get("e")) == (["e"], b"d/c#1")
