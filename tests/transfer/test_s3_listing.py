"""A key that is no path costs only itself."""

from pump.config.endpoint import Endpoint
from pump.transfer import Entry
from pump.transfer.listing import Unreadable
from tests.transfer.support import answer
from tests.transfer.test_contract import Bucket


def page(keys, prefixes=(), token=""):
    rows = "".join(
        f"<Contents><Key>{key}</Key><Size>1</Size><LastModified>2026-01-02T03:04:05.000Z</LastModified></Contents>"
        for key in keys
    )
    rows += "".join(f"<CommonPrefixes><Prefix>{prefix}</Prefix></CommonPrefixes>" for prefix in prefixes)
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    return answer(200, f"<ListBucketResult>{rows}{more if token else ''}</ListBucketResult>".encode())


async def test_the_rest_of_a_directory_with_an_unfit_key_is_listed(scripted, connect):
    first = page(["d/a"], ["d//", "d/e/"], "next")
    server = await scripted(first, page(["d/z"]))
    client = connect({"url": "s3://bucket", "endpoint": server.url}).get(Endpoint.parse("s3://bucket"))
    entries, subdirectories = await client.list("s3://bucket/d/", recursive=True).read("")
    assert [(entry.path, isinstance(entry, Unreadable)) for entry in entries] == [
        ("a", False),
        ("/", True),
        ("z", False),
    ]
    assert subdirectories == ["e/"]
    assert "continuation-token=next" in server.requests[-1]


async def test_a_real_server_takes_the_signature_and_lists_what_another_client_does(bucket, connect):
    place = Bucket(bucket)
    for name in ("é d/a b+c", "é d/e/f"):
        place.put(name, b"x")
    directory = Endpoint.parse(place.url("é d/"))
    client = connect(place.remote).get(directory)
    entries, subdirectories = await client.list(place.url("é d/"), recursive=True).read("")
    [meta] = bucket.store.list_with_delimiter("é d")["objects"]
    assert entries == [Entry("a b+c", 1, meta["last_modified"].timestamp(), meta["e_tag"])]
    assert subdirectories == ["e/"]
    assert (await client.find(place.url("é d/a b+c"))).tag == meta["e_tag"]
    assert await client.find(place.url("é d/a")) is None
