"""A common scaling of high-bit-depth images for a student and the teachers that share its batches."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from yolore.datasets.images import decode_image
from yolore.models.detector import Detector
from yolore.structures.samples import Sample
from yolore.teachers.teacher_models import TeacherModel
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option

_MAX_PROBED_IMAGE_COUNT = 32


def _depends_on_scaling(samples: Sequence[Sample]) -> bool:
    """Return whether the two scalings give different pixels for an evenly spaced subset of `samples`."""
    for sample in samples[:: 1 + len(samples) // _MAX_PROBED_IMAGE_COUNT]:
        with suppress(YoloreError):  # Training reports an unreadable image when it skips it.
            raster = decode_image(sample.path)
            if not np.array_equal(raster.to_bgr8("adaptive"), raster.to_bgr8("bit-depth")):
                return True
    return False


def match_scaling(student: Detector, teachers: Sequence[TeacherModel], samples: Sequence[Sample]) -> None:
    """Set `student` to the `bit-depth` scaling of its `Detector` `teachers`, if that affects `samples`.

    Raises `YoloreError` if a teacher with `adaptive` scaling would receive `bit-depth` pixels.
    """
    scalings = {teacher.preprocessing.scaling for teacher in teachers if isinstance(teacher, Detector)}
    if scalings <= {student.preprocessing.scaling} or not _depends_on_scaling(samples):
        return
    if "adaptive" in scalings:
        raise YoloreError(
            f"a model in {format_option('teacher')} scales these high-bit-depth images as `adaptive`, and "
            "another model of this run as `bit-depth`; export the teachers as ONNX files, which read the "
            "images with their own scaling"
        )
    log("The student uses its teacher's `bit-depth` scaling of high-bit-depth images")
    student.preprocessing = replace(student.preprocessing, scaling="bit-depth")
