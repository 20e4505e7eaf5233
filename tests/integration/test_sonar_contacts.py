"""The contacts that `predict` writes for a recording."""

import csv
import json
import math
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.helpers import (
    write_file,
)
from support.xtf import (
    LATITUDE,
    LONGITUDE,
    METRES_PER_LATITUDE,
    METRES_PER_LONGITUDE,
    write_edited_recording,
    write_recording,
)

import yolore
from yolore import YoloreError
from yolore.inference.runtimes import Runtime
from yolore.structures.preprocessing import Preprocessing


class BlobDetector(yolore.Model, Runtime):
    """A model and its runtime, which detects the small bright blob in each tile."""

    names, head_class_counts, preprocessing = ("target",), (1,), Preprocessing(128)

    def __init__(self):
        self._source = "blob_detector"

    def get_runtime(self, device):
        return self

    def __call__(self, images, thread_count, conf):
        output = np.zeros((len(images), 5, 1), np.float32)
        for row, image in zip(output, images, strict=True):
            blobs = cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))[2][1:]
            for x, y, width, height, _ in blobs:
                if height < 20:
                    row[:, 0] = x + width / 2, y + height / 2, width, height, 0.9
        return output


def predict_contacts(path, **options):
    yolore.predict(model=BlobDetector(), source=path, out="out", **options)
    return json.loads(Path("out/contacts.geojson").read_text())["features"]


def get_offset_from_origin(feature):
    """Return the metres east and north of the origin of a GeoJSON `feature`."""
    longitude, latitude = feature["geometry"]["coordinates"]
    return (longitude - LONGITUDE) * METRES_PER_LONGITUDE, (latitude - LATITUDE) * METRES_PER_LATITUDE


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("heading", [0, 90, 200, 345])
def test_contact_has_the_expected_position(heading, side):
    (contact,) = predict_contacts(write_recording(heading, side))
    bearing = math.radians(heading + (90 if side else -90))
    assert get_offset_from_origin(contact) == pytest.approx(
        (16 * math.sin(bearing), 16 * math.cos(bearing)), abs=0.1
    )
    (row,) = csv.DictReader(Path("out/contacts.csv").read_text().splitlines())
    assert (row["side"], row["ping"], float(row["longitude"])) == (
        ["port", "starboard"][side],
        "250",
        contact["geometry"]["coordinates"][0],
    )
    assert cv2.imread("out/annotated/survey.png").shape == (400, 256, 3)


@pytest.mark.parametrize("target_ping", [6, 90, 128, 183, 272, 393])
def test_contact_on_a_tile_boundary_is_written_once(target_ping):
    assert [
        contact["properties"]["ping"]
        for contact in predict_contacts(write_recording(target_ping=target_ping))
    ] == [target_ping]


def test_missing_fixes_do_not_move_a_contact():
    (contact,) = predict_contacts(write_recording(heading=90, unlocated_pings={0, *range(230, 280)}))
    assert get_offset_from_origin(contact) == pytest.approx((0, -16), abs=0.1)


def test_recording_without_fixes_gives_null_geometry():
    assert [
        contact["geometry"] for contact in predict_contacts(write_recording(unlocated_pings=range(400)))
    ] == [None]


def test_projected_positions_require_crs():
    with pytest.raises(YoloreError, match="projection with crs="):
        predict_contacts(write_recording(nav_units=0))
    (contact,) = predict_contacts("survey.xtf", crs="EPSG:32631")
    assert contact["geometry"]["coordinates"] == pytest.approx([3 + 16 / 111_319.5, 0], abs=1e-6)


def test_index_file_is_not_unpickled():
    class Payload:
        def __reduce__(self):
            return open, ("ran", "w")

    write_file("survey.pyxtf_idx", pickle.dumps(Payload()))
    assert len(predict_contacts(write_recording())) == 1 and not Path("ran").exists()


def test_truncated_recording_is_read_and_empty_recording_raises(capfd):
    content = write_recording().read_bytes()
    assert (
        len(predict_contacts(write_file("survey.xtf", content[:-100]))) == 1
        and "truncated" in capfd.readouterr().err
    )
    for damaged in b"", content[:1024]:
        with pytest.raises(YoloreError, match=r"bad\.xtf: "):
            list(yolore.predict(model=BlobDetector(), source=write_file("bad.xtf", damaged)))


@pytest.mark.parametrize("fix", ["Sensor", "Ship"])
def test_layback_offsets_the_sensor_astern(fix):
    def add_layback(header, ping):
        x, y = ping.SensorXcoordinate, ping.SensorYcoordinate
        ping.SensorXcoordinate = ping.SensorYcoordinate = 0
        setattr(ping, f"{fix}Xcoordinate", x)
        setattr(ping, f"{fix}Ycoordinate", y)
        ping.Layback = 40

    (contact,) = predict_contacts(write_edited_recording(add_layback, heading=90))
    assert get_offset_from_origin(contact) == pytest.approx((-40, -16), abs=0.1)


@pytest.mark.parametrize(("header_range", "expected"), [(0, 20), (24, 15)])
def test_ground_range_samples_get_no_slant_correction(header_range, expected):
    def set_ground_range(header, ping):
        for info, channel in zip(header.ChanInfo, ping.ping_chan_headers, strict=False):
            info.CorrectionFlags, channel.GroundRange = 2, header_range

    (contact,) = predict_contacts(write_edited_recording(set_ground_range))
    assert get_offset_from_origin(contact) == pytest.approx((expected, 0), abs=0.1)


def test_course_replaces_a_missing_heading():
    (contact,) = predict_contacts(
        write_edited_recording(lambda header, ping: setattr(ping, "SensorHeading", 0), heading=90)
    )
    assert get_offset_from_origin(contact) == pytest.approx((0, -16), abs=0.1)
