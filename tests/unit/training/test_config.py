"""The learning rate schedule, and the config as JSON."""

import json
import math

import pytest

from yolore.training.config import TrainConfig


def test_default_schedule_matches_table_6():
    assert TrainConfig().get_rates(0) == pytest.approx((0, 0.1, 0.8))
    assert TrainConfig().get_rates(50) == pytest.approx((0.00505, 0.00505, 0.937))
    assert TrainConfig().get_rates(100).lr == pytest.approx(1e-4)


def test_to_json_uses_the_stored_keys_and_null_for_no_clipping():
    config = TrainConfig(backbone_lr_scale=0.2, freeze_bn_fraction=0.5, max_gradient_norm=math.inf)
    content = json.loads(json.dumps(config.to_json(), allow_nan=False))
    assert (content["backbone_lr"], content["close_statistics"], content["clip"]) == (0.2, 0.5, None)
