"""The effect of whitening on a trained network."""

import copy

import numpy as np
import torch
from support.optimizers import compute_first_muon_update
from torch.nn import functional as F

from yolore.datasets.images import read_image
from yolore.datasets.reading import read_dataset
from yolore.training.optim.whitening import WhiteningPreconditioner, measure_whitening


def test_whitened_update_changes_outputs_on_old_images_less_per_unit_norm(yolov8_run, old_data):
    samples = read_dataset(old_data).get_split("train")
    detector = yolov8_run.model.detector
    layer_name = "head.class_towers.0.0.conv"
    whitener = measure_whitening(detector, samples).whiteners[f"{layer_name}.weight"]
    network = copy.deepcopy(detector).build_network().eval()
    layer = network.get_submodule(layer_name)
    layer_inputs = []
    layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.extend(inputs))
    pixels = np.stack([read_image(sample.path)[..., ::-1] for sample in samples[:8]])
    network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    gradient = torch.randn(layer.weight.shape)

    def measure_output_change(preconditioner):
        (update,) = compute_first_muon_update(copy.deepcopy(layer), [gradient], preconditioner)
        return F.conv2d(layer_inputs[0], update).norm() / update.norm()

    assert (
        measure_output_change(WhiteningPreconditioner({"weight": whitener})) < measure_output_change(None) / 2
    )
