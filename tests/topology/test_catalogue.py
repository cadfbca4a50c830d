import pytest

from sliceway.api.errors import InputError
from sliceway.api.validation import validate
from sliceway.topology.catalogue import BUILTIN, CatalogueExtension, google_name

MI300 = {
    "name": "mi300",
    "resource": "amd.com/gpu",
    "chipsPerHost": 8,
    "sizes": [1, 8],
    "labels": {"example.com/gpu": ["mi300x"]},
}


@pytest.mark.parametrize(
    ("name", "chips", "hosts", "topology"),
    [
        ("v5e-1", 1, 1, "1x1"),
        ("v5e-8", 8, 2, "2x4"),
        ("v6e-8t", 8, 1, "2x4"),
        ("v5e-256", 256, 64, "16x16"),
        ("v6e-64", 64, 16, "8x8"),
        ("v4-4x4x8", 128, 32, "4x4x8"),
        ("v4-4x8x4", 128, 32, "4x8x4"),
        ("v4-8192", 4096, 1024, "16x16x16"),
        ("v5p-8", 4, 1, "2x2x1"),
        ("v5p-128", 64, 16, "4x4x4"),
        ("v5p-384", 192, 48, "4x4x12"),
        ("v5p-512", 256, 64, "4x8x8"),
        ("v5p-4x4x16", 256, 64, "4x4x16"),
        ("v5p-12288", 6144, 1536, "16x16x24"),
        ("tpu7x-18432", 9216, 2304, "16x24x24"),
        ("trn1-16", 16, 1, ""),
        ("trn2-32", 32, 2, ""),
        ("trn2-64", 64, 4, ""),
        ("h100-3", 3, 1, ""),
        ("gb200-72", 72, 18, ""),
        ("cpu-7", 7, 7, ""),
    ],
)
def test_names_give_the_vendors_shapes(name, chips, hosts, topology):
    shape = BUILTIN.shape(name)
    assert (shape.chips, shape.hosts, shape.topology) == (chips, hosts, topology)


def test_every_spelling_of_a_slice_is_the_same_shape():
    assert len({BUILTIN.shape(name) for name in ("v5e-256", "V5LitePod-256", " v5e-16X16 ")}) == 1
    assert len({BUILTIN.shape(name) for name in ("tpu7x-256", "v7x-4x4x8")}) == 1


def test_every_shape_is_found_by_its_own_name():
    shapes = [shape for family in BUILTIN.families for shape in family.shapes]
    assert [BUILTIN.shape(shape.name) for shape in shapes] == shapes


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("v5e-100", "nearest: v5e-128, v5e-64"),
        ("v5p-8x4x4", "nearest: v5p-4x4x8"),
        ("v4-16x16x20", "nearest: v4-16x16x16"),
        ("trn2-48", "nearest: trn2-32, trn2-64"),
        ("gb200-6", "nearest: gb200-4, gb200-8"),
        ("cpu-0", "nearest: cpu-1"),
        ("v5e", "nearest: v5e-1"),
        ("tpu-v5e-16", "did you mean v5e-16?"),
        ("", "the families are v4, v5e"),
        pytest.param("v5e-" + "9" * 10**6, "nearest: v5e-256", id="a million digits"),
        pytest.param("v4-" + "4x" * 10**6, "nearest: v4-", id="a million sides"),
    ],
)
def test_an_illegal_name_is_refused_briefly_with_the_nearest_legal_ones(name, advice):
    with pytest.raises(InputError) as refusal:
        BUILTIN.shape(name)
    assert advice in str(refusal.value)
    assert len(str(refusal.value)) < 250


def test_totals_agree_with_published_figures():
    assert 50_944 * BUILTIN.family("v5e").peak_bf16_flops == pytest.approx(10.0e18, rel=0.005)
    assert BUILTIN.shape("trn2-64").chips * BUILTIN.family("trn2").hbm_bytes == 6 * 2**40


def test_googles_names_count_cores_where_google_does():
    names = ("v5e-16", "v6e-8t", "v5p-4x4x16", "tpu7x-2x2x1")
    expected = ["v5litepod-16", "v6e-8", "v5p-512", "tpu7x-8"]
    assert [google_name(BUILTIN.shape(name)) for name in names] == expected


def test_an_operator_adds_families_and_levels_without_changing_the_builtin_ones():
    extension = {"accelerators": [MI300], "levels": {"rack": ["example.com/rack"]}}
    catalogue = validate(CatalogueExtension, extension).catalogue()

    assert catalogue.shape("MI300-8").hosts == 1
    assert catalogue.shape("v5e-16") == BUILTIN.shape("v5e-16")
    assert list(catalogue.levels) == ["zone", "block", "subblock", "rack"]
    assert not BUILTIN.is_family("mi300")


def test_a_family_with_a_known_name_replaces_it():
    catalogue = validate(CatalogueExtension, {"accelerators": [MI300 | {"name": "h100"}]}).catalogue()
    assert [shape.name for shape in catalogue.family("h100").shapes] == ["h100-1", "h100-8"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": []}, "needs legal shapes"),
        ({"sizes": [12]}, "not a whole number of 8-chip hosts"),
        ({"labels": {}}, "needs both a resource and labels"),
        ({"carve": "aligned", "domainLabels": ["rack"]}, "positionLabels"),
        ({"aliases": ["v5e"]}, "v5e is used twice"),
        ({"chipPerHost": 8}, "did you mean chipsPerHost"),
    ],
)
def test_a_family_that_could_not_be_scheduled_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        validate(CatalogueExtension, {"accelerators": [MI300 | change]}).catalogue()
