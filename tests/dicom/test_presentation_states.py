"""Marks in presentation states and bare measurement reports: where they lie, and what is no lesion."""

import highdicom as hd
import numpy as np
import pytest
from PIL import Image
from pydicom.sr.codedict import codes

from cbir_node.dicom.files.instances import read_instance
from cbir_node.dicom.files.synthetic_marks import graphic
from cbir_node.dicom.files.tags import dataset_of
from cbir_node.dicom.volumes.inventory import Inventory
from cbir_node.dicom.volumes.marks import marked_series
from cbir_node.domain.study import Subject
from cbir_node.extents import Extent
from testkit.marked_studies import CALIPER, CENTER, CENTER_MM, ball_series, state
from testkit.programs import run
from testkit.studies import altered, write

IMAGES = ball_series(1)
LEFT, RIGHT = CALIPER
ACROSS = CENTER + np.array([[0, -5], [0, 5]])
TICKS = [end + np.array([[0, -2], [0, 2]]) for end in CALIPER]
HEAD = RIGHT + np.array([[-3, -2], [0, 0], [-3, 2]])
TURN = np.linspace(0, 2 * np.pi, 13)
ROUND = CENTER + 8 * np.column_stack([np.cos(TURN), np.sin(TURN)]).round(4)


@pytest.fixture
def read(tmp_path):
    def marks(*objects, images=IMAGES):
        paths = sorted(write(tmp_path / str(len(list(tmp_path.iterdir()))), [*images, *objects]).iterdir())
        return Inventory.of(read_instance(Extent.whole(path)) for path in paths).marks

    return marks


def compound(kind, points, **more):
    numbers = np.ravel(points).astype(float).tolist()
    return dataset_of(
        CompoundGraphicInstanceID=1,
        CompoundGraphicUnits="PIXEL",
        CompoundGraphicType=kind,
        GraphicData=numbers,
        **more,
    )


def rendering(points):
    made = graphic(points)
    made.CompoundGraphicInstanceID = 1
    return made


@pytest.mark.parametrize(
    ("graphics", "more", "calipers_mm", "outlines"),
    [
        ([CALIPER], {}, [16], 0),
        ([ACROSS, CALIPER], {}, [16, 10], 0),
        ([*TICKS, CALIPER], {"texts": [("16.0 mm", RIGHT)]}, [16], 0),
        ([CALIPER, HEAD, 2 * CENTER - HEAD], {}, [16], 0),
        ([CALIPER, [CENTER, (70, 50)]], {"texts": [("16 mm", (70, 50))]}, [16], 0),
        ([graphic([CENTER, RIGHT], "CIRCLE")], {}, [], 1),
        ([graphic([*CALIPER, *ACROSS], "ELLIPSE")], {}, [], 1),
        ([ROUND], {}, [], 1),
        ([ROUND[:-1]], {}, [], 1),
        ([graphic(ROUND, "INTERPOLATED")], {}, [], 1),
        ([CENTER + np.array([[-8, -5], [8, -5], [8, 5], [-8, 5], [-8, -5]])], {}, [16, 10], 0),
        ([rendering(CALIPER), *map(rendering, TICKS)], {"compounds": [compound("RULER", CALIPER)]}, [16], 0),
        ([rendering(ROUND)], {"compounds": [compound("ELLIPSE", [CENTER - 8, CENTER + 8])]}, [], 1),
    ],
)
def test_each_way_to_draw_gives_one_mark_on_the_lesion(read, graphics, more, calipers_mm, outlines):
    marks = read(state(IMAGES, *graphics, **more))
    (mark,) = marks.found
    assert mark.center_mm == pytest.approx(CENTER_MM, abs=0.1) and mark.length_mm == pytest.approx(
        16, abs=0.5
    )
    assert [np.linalg.norm(np.diff(line, axis=0)) for line in mark.calipers_mm] == pytest.approx(calipers_mm)
    assert len(mark.outlines_mm) == outlines and mark.subject == Subject.UNNAMED and not marks.unused
    assert mark.series.uid == IMAGES[0].SeriesInstanceUID


@pytest.mark.parametrize(
    ("graphics", "more", "name"),
    [
        ([CALIPER, HEAD], {}, "arrow"),
        ([CALIPER, HEAD[:2], HEAD[1:]], {}, "arrow"),
        ([CALIPER, [*HEAD, HEAD[0]]], {}, "arrow"),
        ([[LEFT, RIGHT, HEAD[0], RIGHT, HEAD[2]]], {}, "arrow"),
        ([rendering(CALIPER)], {"compounds": [compound("ARROW", CALIPER)]}, "arrow"),
        ([[LEFT, RIGHT, (45, 40)]], {}, "angle"),
        ([CALIPER, [RIGHT, (45, 40)]], {}, "angle"),
        ([CALIPER, CALIPER + np.array([[0, 10], [0, 16]])], {"texts": [("21°", CENTER + 5)]}, "angle"),
        ([], {"texts": [("See the prior", CENTER)]}, "text"),
        ([graphic([CENTER], "POINT")], {}, "point"),
        ([CALIPER], {"texts": [("Aorta 16 mm", RIGHT)]}, "measurement of an organ"),
        ([[(-60, 5), (140, 5)]], {}, "measurement over 150 mm"),
    ],
)
def test_what_marks_no_lesion_is_listed_as_not_used(read, graphics, more, name):
    made = state(IMAGES, *graphics, **more)
    marks = read(made)
    assert not marks.found and marks.unused == {made.SeriesInstanceUID: {name}}


def test_a_turned_compound_graphic_turns_counterclockwise(read):
    ruler = compound("RULER", [CENTER, RIGHT], RotationAngle=90.0, RotationPoint=CENTER.tolist())
    (mark,) = read(state(IMAGES, compounds=[ruler])).found
    assert mark.calipers_mm[0] == pytest.approx(np.array([CENTER_MM, np.add(CENTER_MM, (0, -8, 0))]))


@pytest.mark.parametrize("flip", "NY")
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_units_lie_where_dcmtk_shows_the_lesion(read, tmp_path, degrees, flip):
    made = altered([state(IMAGES, CALIPER)], ImageRotation=degrees, ImageHorizontalFlip=flip)[0]
    corners = np.rot90(np.array([[[1, 1], [80, 1]], [[1, 60], [80, 60]]]), -degrees // 90)
    corners = corners[:, ::-1] if flip == "Y" else corners
    area = made.DisplayedAreaSelectionSequence[0]
    area.DisplayedAreaTopLeftHandCorner = corners[0, 0].tolist()
    area.DisplayedAreaBottomRightHandCorner = corners[1, 1].tolist()
    made.SoftcopyVOILUTSequence = [dataset_of(WindowCenter=16_000, WindowWidth=32_000)]
    image_path, state_path = sorted(write(tmp_path / "shown", [IMAGES[2], made]).iterdir())
    run("dcmp2pgm", "-p", state_path, image_path, tmp_path / "shown.pgm")
    shown = np.asarray(Image.open(tmp_path / "shown.pgm"))
    center = (np.argwhere(shown > 200).mean(axis=0)[::-1] + 0.5) / shown.shape[::-1]
    line = center + np.array([[-8, 0], [8, 0]]) / shown.shape[::-1]
    made.GraphicAnnotationSequence[0].GraphicObjectSequence = [graphic(line, units="DISPLAY")]
    (mark,) = read(made).found
    assert mark.center_mm == pytest.approx(CENTER_MM, abs=0.01) and mark.length_mm == pytest.approx(16)


def test_display_units_are_shares_of_a_zoomed_area(read):
    made = state(IMAGES, graphic((CALIPER - (30, 10)) / (40, 20), units="DISPLAY"))
    area = made.DisplayedAreaSelectionSequence[0]
    area.DisplayedAreaTopLeftHandCorner, area.DisplayedAreaBottomRightHandCorner = [31, 11], [70, 30]
    assert read(made).found[0].center_mm == pytest.approx(CENTER_MM, abs=0.01)


def test_the_demos_presentation_state_is_valid(tmp_path):
    (path,) = write(tmp_path, [state(IMAGES, CALIPER, ROUND)]).iterdir()
    verdict = run("dcmpschk", path)
    assert "Test passed" in verdict.stdout + verdict.stderr
    assert "Error" not in run("dciodvfy", path, check=False).stderr


def test_a_mark_on_a_series_that_is_no_volume_has_its_own_slice(read):
    (mark,) = read(state(IMAGES, CALIPER), images=[IMAGES[0], *IMAGES[2:]]).found
    assert mark.series.grid.shape == (1, 60, 80) and mark.series.grid.holds(CENTER_MM)
    assert mark.series.load().values.max() == pytest.approx(900, abs=1)


def test_a_mark_without_its_image_or_with_bad_numbers_says_so(read):
    made = state(IMAGES, CALIPER)
    assert "have not arrived" in read(made, images=IMAGES[:2]).why_none(made.SeriesInstanceUID)
    made.GraphicAnnotationSequence[0].GraphicObjectSequence[0].GraphicData = [1.0, 2.0, 3.0]
    assert "damaged" in read(made).why_none(made.SeriesInstanceUID)


@pytest.mark.parametrize(
    ("graphics", "texts", "reason"),
    [(301, 0, "301 graphics on one image; the limit is 300"), (1, 2000, "2,001 graphics and texts")],
)
def test_a_state_with_too_many_graphics_is_refused_and_the_others_count(read, graphics, texts, reason):
    crowded = state(IMAGES, *[ACROSS] * graphics, number=2, texts=[("note", (5, 5))] * texts)
    marks = read(state(IMAGES, CALIPER), crowded)
    assert [mark.length_mm for mark in marks.found] == [16]
    assert reason in marks.why_none(crowded.SeriesInstanceUID)


def measured(images, name, unit, points, **group):
    source = hd.sr.SourceImageForRegion.from_source_image(images[2])
    line = hd.sr.CoordinatesForMeasurement("POLYLINE", np.array(points, float), source)
    measurement = hd.sr.Measurement(name, 16, unit, referenced_coordinates=[line])
    made = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "Length"), measurements=[measurement], **group
    )
    content = hd.sr.MeasurementReport(hd.sr.ObservationContext(), codes.LN.MRIUnspecifiedBodyRegion, [made])
    return hd.sr.ComprehensiveSR(images, content, hd.UID(), 5, hd.UID(), 1, manufacturer="Viewer")


def test_a_length_in_a_report_is_a_caliper_unless_it_is_of_an_organ_or_an_angle(read):
    length = codes.SCT.Length, codes.UCUM.Millimeter, CALIPER
    marks = read(
        measured(IMAGES, *length),
        measured(IMAGES, *length, finding_type=codes.SCT.Liver),
        measured(IMAGES, codes.SCT.Length, codes.UCUM.Degree, [LEFT, RIGHT, (45, 40)]),
    )
    (mark,) = marks.found
    assert mark.center_mm == pytest.approx(CENTER_MM) and len(mark.calipers_mm) == 1
    assert set().union(*marks.unused.values()) == {"Liver", "angle"}


def test_a_header_alone_tells_which_series_is_marked(tmp_path):
    other = ball_series(1, 2)
    both = state(IMAGES, CALIPER)
    both.ReferencedSeriesSequence.extend(state(other).ReferencedSeriesSequence)
    objects = (
        both,
        state(other, CALIPER, HEAD),
        measured(other, codes.SCT.Length, codes.UCUM.Millimeter, CALIPER),
    )
    found = [
        marked_series(read_instance(Extent.whole(path)))
        for path in sorted(write(tmp_path, objects).iterdir())
    ]
    assert found == [{IMAGES[0].SeriesInstanceUID}, set(), {other[0].SeriesInstanceUID}]
