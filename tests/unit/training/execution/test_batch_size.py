"""The batch size that fits a device's memory."""

from dataclasses import replace

from support.helpers import CPU, build_test_detector

from yolore.training.execution import batch_size


def test_find_max_batch_size_halves_until_the_batch_fits(monkeypatch):
    detector = build_test_detector("yolov8n")
    detector.preprocessing = replace(detector.preprocessing, imgsz=640)
    bytes_per_image = batch_size.measure_bytes_per_image(detector)
    assert 80e6 < bytes_per_image < 300e6
    for total_bytes, expected in (16e9, 16), (9 * bytes_per_image, 4):
        monkeypatch.setattr(batch_size, "get_host_memory", lambda total_bytes=total_bytes: total_bytes)
        assert batch_size.find_max_batch_size(detector, CPU, 16) == expected
