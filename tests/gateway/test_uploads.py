"""The store of uploads."""

import asyncio

import pytest

from sliceway.gateway.refusal import Refusal
from sliceway.gateway.uploads import Uploads

KIB = 1024


@pytest.fixture
def uploads(tmp_path):
    return Uploads(tmp_path / "uploads", max_upload=16 * KIB, max_stored=24 * KIB, max_total=40 * KIB)


async def chunks(*parts):
    for part in parts:
        await asyncio.sleep(0)
        yield part


def put(uploads, namespace, name, data):
    asyncio.run(uploads.store(namespace, name, len(data), chunks(data)))


@pytest.mark.parametrize(
    "name", ["../a.zip", "/a.zip", "a/b.zip", "..", ".key", "a.zip\n", "a\0.zip", "a.sh"]
)
def test_a_name_cannot_leave_its_folder(uploads, tmp_path, name):
    before = set(tmp_path.rglob("*"))
    with pytest.raises(Refusal, match="not the name of a Ray package"):
        put(uploads, "a", name, b"x")
    assert set(tmp_path.rglob("*")) == before


def test_an_upload_is_never_replaced_and_is_its_namespaces_alone(uploads):
    for namespace, data in (("a", b"first"), ("a", b"second"), ("b", b"other")):
        put(uploads, namespace, "p.zip", data)

    assert uploads.signed("a", "p.zip", uploads.signature("a", "p.zip")).read_bytes() == b"first"
    with pytest.raises(Refusal, match="not valid"):
        uploads.signed("a", "p.zip", uploads.signature("b", "p.zip"))


def test_an_upload_of_unstated_size_is_cut_off_and_leaves_nothing(uploads, tmp_path):
    with pytest.raises(Refusal, match="over the limit of 16 KiB"):
        asyncio.run(uploads.store("a", "p.zip", None, chunks(*[bytes(KIB)] * 17)))

    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == [".key"]
    put(uploads, "a", "p.zip", bytes(16 * KIB))


def test_uploads_at_the_same_time_share_their_namespaces_quota(uploads):
    async def together():
        places = (("a", "p.zip"), ("a", "q.zip"), ("b", "q.zip"))
        stores = (uploads.store(*place, 16 * KIB, chunks(bytes(16 * KIB))) for place in places)
        return await asyncio.gather(*stores, return_exceptions=True)

    first, second, elsewhere = asyncio.run(together())
    assert first is elsewhere is None
    assert "16 KiB of the 24 KiB of namespace a" in str(second)


def test_uploads_on_their_way_in_count_toward_the_total(uploads):
    async def together():
        stores = (uploads.store(namespace, "p.zip", 16 * KIB, chunks(bytes(16 * KIB))) for namespace in "abc")
        return await asyncio.gather(*stores, return_exceptions=True)

    first, second, third = asyncio.run(together())
    assert first is second is None
    assert (third.status, "32 KiB of the gateway's 40 KiB" in str(third)) == (507, True)


def test_the_total_outlives_a_restart_and_falls_as_uploads_go(uploads, tmp_path):
    for namespace in "ab":
        put(uploads, namespace, "p.zip", bytes(16 * KIB))
    restarted = Uploads(tmp_path / "uploads", 16 * KIB, 24 * KIB, 40 * KIB)
    with pytest.raises(Refusal, match="all namespaces"):
        put(restarted, "c", "p.zip", bytes(16 * KIB))

    restarted.remove("a", "p.zip")
    put(restarted, "c", "p.zip", bytes(16 * KIB))
    (tmp_path / "uploads/b/p.zip").unlink()
    restarted.recount()
    put(restarted, "d", "p.zip", bytes(16 * KIB))
    assert sorted(file.parent.name for file in tmp_path.rglob("p.zip")) == ["c", "d"]
