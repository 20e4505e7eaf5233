from dataclasses import replace
from statistics import correlation, fmean, pstdev

import torch
from support.loss_reference import (
    BATCH,
    IMAGE_COUNT,
    assert_losses,
    compute_confidences,
    compute_mse,
    make_random_outputs,
)

from yolore.losses.features import FeatureCorrelationLoss, FeatureMseLoss, ReplayFeatureLoss


def test_feature_mse_loss_averages_all_maps():
    student, teacher = make_random_outputs(), make_random_outputs()
    expected = fmean(map(compute_mse, student.features.values(), teacher.features.values()))
    assert_losses(FeatureMseLoss()(student, teacher, BATCH), features=expected)


def test_replay_feature_loss_uses_only_the_cells_of_replay_images():
    student, teacher = make_random_outputs(), make_random_outputs()
    assert ReplayFeatureLoss()(student, teacher, BATCH)["features"] == 0
    # Only the top right tile of the second image is replayed, and the tiles meet in the image's centre.
    is_replayed = torch.tensor([[False] * 4, [False, True, False, False]])
    batch = replace(BATCH, is_replayed=is_replayed, mosaic_center=torch.full((IMAGE_COUNT, 2), 32.0))

    def crop_replay_tile(feature_map):
        half = feature_map.shape[-1] // 2
        return feature_map[1, :, :half, half:]

    errors = []
    for name in student.features:
        actual, target = (crop_replay_tile(each.features[name]) for each in (student, teacher))
        errors.append(compute_mse(actual, target) / compute_mse(target, 0 * target))
    assert_losses(ReplayFeatureLoss(2)(student, teacher, batch), features=2 * fmean(errors))


def test_feature_correlation_loss_matches_pearson_correlation():
    student, teacher = make_random_outputs(), make_random_outputs()
    map_pairs = list(zip(student.features.values(), teacher.features.values(), strict=True))
    correlations = [
        correlation(actual[:, channel].flatten().tolist(), target[:, channel].flatten().tolist())
        for actual, target in map_pairs
        for channel in range(2)
    ]

    def standardise_channels(feature_map):
        channels = [channel.flatten().tolist() for channel in feature_map.unbind(1)]
        means, deviations = (
            torch.tensor([*map(function, channels)])[:, None] for function in (fmean, pstdev)
        )
        return (feature_map.flatten(2) - means) / deviations

    neck_pairs = [tuple(map(standardise_channels, pair)) for pair in map_pairs[3:]]
    anchor_errors = [
        compute_mse(actual[image, :, cell], target[image, :, cell]) / 2
        for image in range(IMAGE_COUNT)
        for actual, target in neck_pairs
        for cell in range(actual.shape[-1])
    ]
    assert_losses(
        FeatureCorrelationLoss(2, 3)(student, teacher, BATCH),
        pkd=2 * (1 - fmean(correlations)),
        pkd_objects=3 * fmean(anchor_errors, compute_confidences(teacher)),
    )
