"""A key that is no path costs only itself."""

from pump.config.endpoint import Endpoint
from pump.transfer import s3_listing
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
    server = await scripted(page(["d/a"], ["d//", "d/e/"]), first, page(["d/z"]))
    client = connect({"url": "s3://bucket", "endpoint": server.url}).get(Endpoint.parse("s3://bucket"))
    entries, subdirectories = await client.list("s3://bucket/d/", recursive=True).read("")
    assert [(entry.path, isinstance(entry, Unreadable)) for entry in entries] == [
        ("a", False),
        ("/", True),
        ("z", False),
    ]
    assert subdirectories == ["e/"]
    assert "continuation-token=next" in server.requests[-1]


async def test_a_real_server_takes_the_signature_and_lists_what_obstore_does(bucket, connect):
    place = Bucket(bucket)
    for name in ("é d/a b+c", "é d/e/f"):
        place.put(name, b"x")
    directory = Endpoint.parse(place.url("é d/"))
    client = connect(place.remote).get(directory)
    own = await s3_listing.read_folder(directory, lambda query: client._query_bucket(directory, query))
    entries, _ = await client.list(place.url("é d/"), recursive=True).read("")
    assert own == (entries, ["e"])
    assert [entry.path for entry in entries] == ["a b+c"]
