import pytest

from yolore.structures.preprocessing import Preprocessing
from yolore.teachers.grid_alignment import compute_stride_divisor
from yolore.teachers.online import compute_teacher_imgsz


@pytest.mark.parametrize(
    ("teacher_imgsz", "stride", "student_imgsz", "expected_imgsz", "expected_divisor"),
    [
        (640, 32, 416, 640, 1),
        (640, 32, 320, 640, 2),
        (4096, 32, 64, 256, 4),
        (320, 32, 640, 320, 0.5),
        (128, 64, 96, 128, 1),
    ],
)
def test_teacher_runs_at_its_own_input_size_within_a_factor_of_four(
    teacher_imgsz, stride, student_imgsz, expected_imgsz, expected_divisor
):
    assert compute_teacher_imgsz(Preprocessing(teacher_imgsz, stride=stride), student_imgsz) == expected_imgsz
    assert compute_stride_divisor(expected_imgsz / student_imgsz) == expected_divisor
