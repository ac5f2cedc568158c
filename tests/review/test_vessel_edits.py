"""Selecting, swapping, removing and painting vessels: on a phantom, and as properties of real eyes."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

import venule
from venule.anatomy.anatomy import Anatomy
from venule.anatomy.disc import Disc
from venule.anatomy.orientation import Orientation
from venule.errors import UsageError
from venule.imaging.fov import FieldOfView
from venule.review.forest_tracing import trace_forest
from venule.review.vessel_edits import erase_stroke, paint_stroke, remove_vessel, swap_vessel
from venule.review.vessel_forest import SELECTION_SCOPES, NodeClass, VesselForest

SIDE, DISC_CENTRE, DISC_RADIUS = 1024, (300, 512), 60
FOV = np.ones((SIDE, SIDE), bool)
# Both arteries start at the disc's centre. The vein crosses the upper one at (600, 390), and its branch.
POLYLINES = {
    "upper": [DISC_CENTRE, (400, 390), (900, 390)],
    "branch": [(480, 390), (600, 250), (800, 200)],
    "lower": [DISC_CENTRE, (420, 640), (900, 700)],
    "vein": [(330, 512), (560, 512), (640, 268), (640, 100)],
}
# (x, y) on each vessel, away from the junctions.
POINTS = {"upper": (800, 390), "proximal": (440, 390), "branch": (760, 210), "lower": (660, 670), "vein": (450, 512)}
REAL_EYES = [
    "1221_OD_1",
    "1223_OS_4",
    "1225_OS_1",
    "1227_OD_1",
    "1229_OS_3",
    "1231_OD_1",
    "1233_OS_3",
    "1236_OD_2",
    "1238_OD_1",
    "1240_OS_3",
    "1243_OD_1",
    "1247_OD_1",
]


def draw_vessels(*names):
    polylines = [np.array(POLYLINES[name]) for name in names]
    return cv2.polylines(np.zeros((SIDE, SIDE), np.uint8), polylines, False, 1, 10).view(bool)


@pytest.fixture(scope="module")
def anatomy():
    angles = np.linspace(0, 2 * np.pi, 90)
    fov = FieldOfView(SIDE / 2 * (1 + np.column_stack([np.cos(angles), np.sin(angles)])), (SIDE, SIDE), True, False)
    artery, vein = draw_vessels("upper", "branch", "lower"), draw_vessels("vein")
    disc = Disc.from_mask(cv2.circle(np.zeros((SIDE, SIDE), np.uint8), DISC_CENTRE, DISC_RADIUS, 1, -1).view(bool), fov)
    return Anatomy(fov, artery | vein, artery, vein, disc, None, None, Orientation())


@pytest.fixture(scope="module")
def forest(anatomy):
    return trace_forest(anatomy)


def swap_at(forest, point, scope="tree"):
    return swap_vessel(forest, forest.select(np.array(point), scope))


def get_classes(forest, points=POINTS):
    """The class at each named point: A, V, AV for a crossing, or an empty string."""
    masks = forest.render_masks()
    return {name: "A" * int(masks.artery[y, x]) + "V" * int(masks.vein[y, x]) for name, (x, y) in points.items()}


def assert_same_masks(actual, expected):
    assert np.array_equal(actual.render_masks(), expected.render_masks())


@pytest.mark.parametrize(
    ("clicked", "scope", "expected"),
    [
        ("upper", "tree", {"upper", "proximal", "branch"}),
        ("branch", "tree", {"upper", "proximal", "branch"}),
        ("proximal", "branch", {"upper", "proximal", "branch"}),
        ("branch", "branch", {"branch"}),
        ("proximal", "segment", {"proximal"}),
        ("lower", "tree", {"lower"}),
        ("vein", "tree", {"vein"}),
    ],
)
def test_swap_changes_only_the_selection_and_is_its_own_inverse(forest, clicked, scope, expected):
    swapped = swap_at(forest, POINTS[clicked], scope)
    before, after = get_classes(forest), get_classes(swapped)
    assert {name for name in POINTS if before[name] != after[name]} == expected
    assert_same_masks(swap_at(swapped, POINTS[clicked], scope), forest)


def test_identity_survives_a_crossing_and_serialisation(forest):
    merged = VesselForest.from_bytes(swap_at(forest, POINTS["upper"]).to_bytes())
    exchanged = swap_at(merged, POINTS["vein"])
    assert get_classes(exchanged) == {"upper": "V", "proximal": "V", "branch": "V", "lower": "A", "vein": "A"}
    assert get_classes(exchanged, {"crossing": (600, 390), "distal": (640, 130)}) == {"crossing": "AV", "distal": "A"}


def test_remove_leaves_the_crossed_vessel_whole(anatomy, forest):
    merged = swap_at(forest, POINTS["upper"])
    remaining = remove_vessel(merged, merged.select(np.array(POINTS["upper"])))
    assert np.array_equal(remaining.render_masks().vein, anatomy.vein)
    assert get_classes(remaining) == {"upper": "", "proximal": "", "branch": "", "lower": "A", "vein": "V"}


def test_painting_along_a_vessel_changes_its_whole_width(forest):
    stroke = np.array([(680.0, 392), (890, 388)])
    masks = paint_stroke(forest, stroke, 4, NodeClass.VEIN, FOV).render_masks()
    assert masks.vein[386:395, 690:880].all()
    assert not masks.artery[380:400, 690:880].any()
    assert masks.artery[390, 400:660].all()


def test_a_stroke_across_vessels_is_one_new_vessel_with_crossings(anatomy, forest):
    painted = paint_stroke(forest, np.array([(850.0, 300), (850, 760)]), 8, NodeClass.VEIN, FOV)
    assert np.array_equal(painted.render_masks().artery, anatomy.artery)
    assert get_classes(painted, {"crossing": (850, 390)}) == {"crossing": "AV"}
    assert_same_masks(remove_vessel(painted, painted.select(np.array((850, 320)))), forest)


def test_erasing_splits_a_tree_and_painting_joins_it(forest):
    cut = erase_stroke(forest, np.array([(720.0, 390)]), 40)
    assert get_classes(swap_at(cut, POINTS["proximal"]))["upper"] == "A"
    joined = paint_stroke(cut, np.array([(690.0, 390), (750, 390)]), 8, NodeClass.ARTERY, FOV)
    assert get_classes(swap_at(joined, POINTS["proximal"]))["upper"] == "V"


def test_a_click_on_the_background_is_refused(forest):
    with pytest.raises(UsageError, match=r"no vessel at \(500, 900\)"):
        forest.select(np.array((500, 900)))


def test_an_empty_mask_can_be_painted_and_erased(anatomy):
    empty = trace_forest(replace(anatomy, vessels=~FOV, artery=None, vein=None))
    assert empty.segments == []
    dot = np.array([(500.0, 500)])
    painted = paint_stroke(empty, dot, 10, NodeClass.ARTERY, FOV)
    assert painted.render_masks().artery.sum() == pytest.approx(np.pi * 25, rel=0.2)
    assert_same_masks(erase_stroke(painted, dot, 30), empty)


@pytest.mark.parametrize("name", REAL_EYES)
def test_properties_of_every_main_trunk(public_data, name):
    anatomy = venule.measure(public_data / "TVHL/repeats" / f"{name}.jpg").anatomy
    forest = trace_forest(anatomy)
    original = forest.render_masks()
    assert np.array_equal(original, (anatomy.vessels, anatomy.artery, anatomy.vein))

    # A main trunk starts at the rim and reaches the outer edge of zone B.
    offsets = (forest.nodes["point"] - forest.origin) @ (1, 1j) / (anatomy.disc.diameter / 2)
    trees = [segment.tree for segment in forest.segments if forest.nodes["is_on_rim"][segment.segment.start]]
    trunks = [(tree, tree.start + np.argmax(abs(offsets[tree]) > 3)) for tree in trees if abs(offsets[tree]).max() > 3]
    assert len(trunks) >= 4
    pixel_distances = np.hypot(*(np.indices(forest.shape) - forest.origin[::-1, None, None]))
    for tree, node in trunks:
        point = forest.nodes["point"][node]
        assert forest.nodes["is_on_rim"][tree].sum() == 1
        changed = np.not_equal(swap_at(forest, point).render_masks(), original).any(axis=0)
        assert 0 < changed.sum() < 0.5 * original.vessels.sum()
        assert pixel_distances[changed].min() > 0.3 * anatomy.disc.diameter
        for scope in SELECTION_SCOPES:
            assert_same_masks(swap_at(swap_at(forest, point, scope), point, scope), forest)

    trunks.sort(key=lambda trunk: np.angle(offsets[trunk[1]]))
    for (first_tree, first), (second_tree, second) in pairwise(trunks):
        exchanged = swap_at(swap_at(forest, forest.nodes["point"][first]), forest.nodes["point"][second])
        assert_same_masks(exchanged, swap_vessel(forest, np.isin(range(len(offsets)), np.r_[first_tree, second_tree])))
