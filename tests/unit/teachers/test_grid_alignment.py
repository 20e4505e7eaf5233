import pytest
import torch
from support.helpers import CPU
from support.loss_reference import make_random_outputs

from yolore.structures.tensors import Grid, HeadOutputs, make_anchor_points
from yolore.teachers.grid_alignment import align_to_grids


def make_grids(strides):
    return tuple(Grid(stride, 64 // stride, 64 // stride) for stride in strides)


@pytest.mark.parametrize(
    ("teacher_strides", "box_side", "student_strides", "expected_anchors"),
    [
        ((4, 8), 6, (8, 16), [(20, 20, 8)]),  # The box is too small for stride 16.
        ((8, 16), 40, (8,), [(20, 20, 8)]),
        ((16,), 40, (16, 32), [(24, 24, 16)]),
        ((16,), 64, (16, 32), [(24, 24, 16), (16, 16, 32)]),
        ((32,), 40, (16,), [(8, 8, 16), (24, 8, 16), (8, 24, 16), (24, 24, 16)]),
    ],
)
def test_object_moves_to_the_nearest_student_level(
    teacher_strides, box_side, student_strides, expected_anchors
):
    """The teacher's finest level detects one object at (21, 21). An anchor is x, y and stride."""
    grids = make_grids(teacher_strides)
    points, strides = make_anchor_points(grids, CPU)
    is_object = ((points - 21).abs() < strides / 2).all(1) & (strides[:, 0] == teacher_strides[0])
    box = 21 + torch.tensor([-1, -1, 1, 1]) * box_side / 2
    boxes = torch.where(is_object[None, :, None], box, 0)
    logits = torch.where(is_object, 5.0, -5.0)[None, :, None]
    outputs = HeadOutputs(
        logits=logits,
        regression=boxes,
        box_coding="distance",
        boxes=boxes,
        grids=grids,
        points=points,
        strides=strides,
    )
    aligned = align_to_grids(outputs, make_grids(student_strides))
    is_detected = aligned.scores[0, :, 0] > 0.5
    anchors = torch.cat([aligned.points, aligned.strides], 1)[is_detected]
    assert list(map(tuple, anchors.tolist())) == expected_anchors
    assert (aligned.boxes[0, is_detected] == box).all()


def test_levels_with_the_same_strides_are_only_reordered():
    outputs = make_random_outputs(level_strides=(32, 16, 8))
    aligned = align_to_grids(outputs, make_grids((8, 16, 32)))
    assert (aligned.level_strides, aligned.box_coding) == ([8, 16, 32], "distribution")
    assert torch.equal(aligned.regression[:, :64], outputs.regression[:, -64:])
