"""Land-cover maps of small made-up scenes."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.warp import transform_geom
from scipy.ndimage import uniform_filter
from scipy.spatial.distance import cdist

import margent
from margent.formats import scene as scenes
from margent.workflows.maps.spatial_folds import blocks_of, spatial_folds

CRS, TRANSFORM = "EPSG:32633", rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
NAMES = ["forest", "urban <b>", "water"]
TRUTH = (np.add.outer(np.arange(300) // 30, np.arange(270) // 30) % 3).astype("uint8")
FIELDS = [(row, col) for row in range(0, 300, 60) for col in range(0, 270, 60)]
QUICK = ("-C", 1, "--gamma", 0.3)


def spectra(noise=40, seed=0):
    means = np.array([[300, 900, 500], [900, 600, 700], [200, 200, 900]])
    return (means[TRUTH].transpose(2, 0, 1) + np.random.default_rng(seed).normal(0, noise, (3, *TRUTH.shape))).astype(
        "float32"
    )


def write_raster(path, values, transform=TRANSFORM, crs=CRS, driver="GTiff", names=(), **options):
    values = values.reshape(-1, *values.shape[-2:])
    with rasterio.open(
        path, "w", driver, *values.shape[:0:-1], len(values), crs, transform, values.dtype, **options
    ) as raster:
        raster.write(values)
        raster.descriptions = names or raster.descriptions


def square(row, col, side=6):
    return shapely.box(*TRANSFORM @ (col + 9, row + 9 + side), *TRANSFORM @ (col + 9 + side, row + 9))


def write_shapes(path, shapes, classes, crs=CRS):
    shapes = [shapely.from_geojson(json.dumps(transform_geom(CRS, crs, shape))) for shape in shapes]
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), [np.array(classes)], ["cover"], geometry_type=shapes[0].geom_type, crs=crs
    )


def read(path="map.tif"):
    with rasterio.open(path) as raster:
        return raster.read(1)


@pytest.fixture
def site(folder):
    write_raster("scene.tif", spectra())
    write_shapes("fields.gpkg", [square(*at) for at in FIELDS], [NAMES[TRUTH[at]] for at in FIELDS])


def make_map(*words, scene=("scene.tif",), labels="fields.gpkg", fails=False):
    return run("map", *scene, "--labels", labels, "-o", "map.tif", "--json", *words, fails=fails)


def test_the_map_its_metadata_and_its_report(site):
    result = make_map("--model", "model", "--confidence", "sure.tif", "--report", "page.html").json
    assert_array_equal(read(), TRUTH + 1)
    assert (result["scored_on"], result["scores"]["kappa"], result["scores"]["pixels"]) == ("held-out polygons", 1, 900)
    assert_allclose(result["per_class"]["mapped_hectares"], np.bincount(TRUTH.ravel()) / 100)
    with rasterio.open("map.tif") as raster:
        assert (raster.crs, raster.transform, raster.nodata) == (CRS, TRANSFORM, 0)
        assert raster.profile["tiled"] and raster.profile["compress"] == "deflate"
        assert len({raster.colormap(1)[code] for code in range(4)}) == 4
    assert [own.text for own in ElementTree.parse("map.tif.aux.xml").iter("Category")] == [None, *NAMES]
    assert 0.9 < np.median(read("sure.tif")) <= 1
    assert Path("page.html").read_text().count("data:image/png") == 3
    assert "<b></td>" not in Path("page.html").read_text()

    write_raster("later.tif", spectra(seed=1)[:, :100])
    run("predict", "model", "later.tif", "-o", "later_map.tif")
    assert_array_equal(read("later_map.tif"), TRUTH[:100] + 1)
    write_raster("other.tif", spectra()[:2])
    assert "3 bands, but other.tif has 2" in run("predict", "model", "other.tif", "-o", "x.tif", fails=True).err
    assert not list(Path().glob("*x.tif*"))


@pytest.mark.parametrize(("name", "crs"), [("a.shp", "EPSG:32632"), ("a.geojson", "EPSG:4326")])
def test_labels_are_reprojected_and_integer_classes_keep_their_values(site, name, crs):
    write_shapes(name, [square(*at) for at in FIELDS], [150 * int(TRUTH[at]) for at in FIELDS], crs)
    assert make_map(*QUICK, "--field", "COVER", labels=name).json["scores"]["pixels"] == 900
    assert_array_equal(read(), 150 * TRUTH.astype(int))


def test_points_and_label_rasters_are_held_out_in_blocks(site):
    places = np.random.default_rng(0).integers(270, size=(200, 2))
    write_shapes(
        "points.gpkg", [shapely.Point(TRANSFORM @ (col + 0.5, row + 0.5)) for row, col in places], 1 + TRUTH[*places.T]
    )
    coarse = np.pad((TRUTH + 1)[::2, ::2] * (np.arange(135) % 10 == 0), ((2, 0), (0, 0)), constant_values=1).astype(
        "uint8"
    )
    write_raster("coarse.tif", coarse, TRANSFORM @ rasterio.Affine(2, 0, 0, 0, 2, -4))
    for labels in ("points.gpkg", "coarse.tif"):
        result = make_map(*QUICK, labels=labels).json
        assert result["scored_on"] == "held-out blocks"
        assert_array_equal(read(), TRUTH + 1)
    assert any("270 labelled pixels lie outside" in note for note in result["notes"])


def test_nodata_constant_bands_and_band_files(site):
    values = np.concatenate(
        [spectra(), np.full((1, *TRUTH.shape), 7, "float32"), np.full((1, *TRUTH.shape), np.nan, "float32")]
    )
    values[0, 9:11, 9:15], values[1, 200:, 260:] = -9999, np.nan
    for band, own in enumerate(values):
        write_raster(f"b{band}.img", own, driver=["GTiff", "ENVI"][band % 2], nodata=-9999)
    result = make_map(*QUICK, scene=[f"b{band}.img" for band in range(5)]).json
    assert result["bands"] == [1, 2, 3]
    assert any("12 labelled pixels are nodata" in note for note in result["notes"])
    assert_array_equal(read(), np.where((values[0] == -9999) | np.isnan(values[1]), 0, TRUTH + 1))
    assert make_map(*QUICK, "--bands", "1,3").json["bands"] == [1, 3]


def test_disputed_and_outside_pixels_and_untestable_classes_are_reported(site):
    shapes = [*(square(*at) for at in FIELDS), square(0, 3), square(-11, 30), square(30, 30)]
    write_shapes("more.gpkg", shapes, [*(NAMES[TRUTH[at]] for at in FIELDS), "water", "urban <b>", "lone"])
    result = make_map(*QUICK, labels="more.gpkg").json
    assert "18 pixels are claimed by two" in " ".join(result["notes"])
    assert "12 labelled pixels lie outside" in " ".join(result["notes"])
    assert result["untested_classes"] == ["lone"]
    assert "lone" in result["classes"]


def test_neighbourhood_means_have_no_seams(site, monkeypatch):
    values = spectra(noise=400)
    write_raster("scene.tif", values)
    monkeypatch.setattr(scenes, "_VALUES_PER_WINDOW", 1)
    model = margent.map_scene("scene.tif", "fields.gpkg", "map.tif", spatial=5, C=1, gamma=0.1).model
    means = uniform_filter(values.astype(float), (1, 5, 5), mode="constant") / uniform_filter(
        np.ones(TRUTH.shape), 5, mode="constant"
    )
    X = (np.concatenate([values, means]).reshape(6, -1).T - model.means) / model.scales
    assert_array_equal(np.array(NAMES)[read().ravel() - 1], model.estimator.predict(X))
    assert (read() == TRUTH + 1).mean() > 0.9


def test_fields_that_only_resemble_themselves_get_an_honest_score(site):
    rng = np.random.default_rng(0)
    write_raster(
        "scene.tif", rng.normal(size=(6, 10, 9)).repeat(30, 1).repeat(30, 2) + rng.normal(0, 0.02, (6, *TRUTH.shape))
    )
    result = make_map().json
    assert (
        result["scores"]["overall_accuracy"] < 0.7 < 0.95 < result["optimistic_random_pixel_scores"]["overall_accuracy"]
    )
    papers = make_map("--split", "random:0.25").json
    assert papers["scores"]["pixels"] == 675
    assert "optimistic" in papers["scored_on"]


def test_no_training_pixel_is_within_the_buffer_of_a_test_pixel():
    places = np.argwhere(np.random.default_rng(0).random((80, 80)) < 0.3)
    classes = np.where((abs(places - 11) < 3).all(axis=1), 2, places[:, 0] // 10 % 2)
    folds = spatial_folds(places, classes, blocks_of(places, 3)[0], 3, 0)
    assert len(folds) == 5
    for train, test in folds:
        assert cdist(places[train], places[test], "chebyshev").min() > 3
        assert set(classes[train]) == {0, 1, 2}


def test_mistakes_are_named_and_write_nothing(site):
    write_raster("shifted.tif", spectra(), TRANSFORM @ rasterio.Affine.translation(1, 0))
    write_shapes("far.gpkg", [square(9000, 0), square(9000, 50)], ["a", "b"])
    Path("notes.txt").write_text("hello")
    before = set(Path().iterdir())
    for words, options, cause in (
        ((), {"scene": ["scene.tif", "shifted.tif"]}, "different grids"),
        ((), {"scene": ["nowhere.tif"]}, "nowhere.tif"),
        ((), {"labels": "far.gpkg"}, "miss the scene"),
        ((), {"labels": "notes.txt"}, "neither a raster"),
        ((), {"labels": "scene.tif"}, "one band"),
        (("--field", "kind"), {}, "no column 'kind'"),
        (("--bands", "2-4"), {}, "from 1 to 3"),
        (("--spatial", 4), {}, "odd"),
        (("--split", "random:2"), {}, "share"),
        (("--model", "scene.tif"), {}, "Will not write"),
    ):
        assert cause in make_map(*words, **options, fails=True).err
    assert set(Path().iterdir()) == before


def test_bands_in_another_order_are_refused(site):
    write_raster("scene.tif", spectra(), names=("red", "green", "blue"))
    make_map(*QUICK, "--model", "model")
    write_raster("later.tif", spectra()[::-1], names=("blue", "green", "red"))
    assert "expects 'red', 'blue'" in run("predict", "model", "later.tif", "-o", "x.tif", fails=True).err


def test_a_version_1_model_maps_as_it_did(site):
    run("predict", Path(__file__).parent / "fixtures/scene_v1.margent", "scene.tif", "-o", "map.tif")
    assert margent.load(Path(__file__).parent / "fixtures/scene_v1.margent").spatial == 3
    assert (read() == TRUTH + 1).mean() > 0.85
    assert_array_equal(read()[15::30, 15::30], TRUTH[15::30, 15::30] + 1)


@pytest.mark.parametrize(
    ("crs", "side", "north", "area"),
    [
        ("EPSG:32633", 30, 4e6, 900),
        ("EPSG:3857", 30, 8_399_738, 226),  # at 60°, where lengths are doubled
        ("EPSG:4326", 0.001, 60, 111.41 * 55.80),
        ("EPSG:2263", 100, 2e5, 929),  # in feet
        (None, 30, 0, np.nan),
    ],
)
def test_areas_are_those_on_the_ground(folder, crs, side, north, area):
    write_raster("scene.tif", np.ones((4, 4), "uint8"), rasterio.Affine(side, 0, 2e4 * side, 0, -side, north), crs)
    with scenes.open_scene(["scene.tif"]) as scene:
        assert_allclose(scene.pixel_areas(), np.full(4, area), rtol=2e-3)


@pytest.mark.parametrize("bands", [3, 5])
@pytest.mark.parametrize("is_mask", [False, True])
def test_a_band_tagged_as_alpha_is_a_mask_only_if_it_looks_like_one(site, bands, is_mask):
    values = np.resize(spectra() / 5, (bands, *TRUTH.shape)).clip(1, 254) if is_mask else np.ones((bands, *TRUTH.shape))
    is_seen = np.broadcast_to(np.arange(270) >= 5 * is_mask, TRUTH.shape)
    write_raster("scene.tif", np.concatenate([values, [255 * is_seen if is_mask else 90 * TRUTH]]).astype("uint8"))
    with rasterio.open("scene.tif", "r+") as raster:
        raster.colorinterp = (*raster.colorinterp[:-1], rasterio.enums.ColorInterp.alpha)
    make_map(*QUICK, "--model", "model")
    run("predict", "model", "scene.tif", "-o", "again.tif")
    assert_array_equal([read(), read("again.tif")], [(TRUTH + 1) * is_seen] * 2)


def test_a_later_scene_may_have_another_scale_and_offset(site):
    make_map(*QUICK, "--model", "model")
    write_raster("later.tif", 10 * (spectra() + 1000))
    with rasterio.open("later.tif", "r+") as raster:
        raster.scales, raster.offsets = [0.1] * 3, [-1000] * 3
    run("predict", "model", "later.tif", "-o", "map.tif")
    assert_array_equal(read(), TRUTH + 1)
