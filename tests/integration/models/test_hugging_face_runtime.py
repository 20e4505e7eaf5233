"""A Hugging Face detector with a real image processor, and no request to the hub."""

import numpy as np
import pytest
import torch

import yolore
from yolore.models import hugging_face


@pytest.mark.parametrize(("imgsz", "side"), [(None, 600), (800, 800)])
def test_boxes_of_a_padding_model_are_relative_to_the_padded_image(imgsz, side, monkeypatch):
    """The processor is that of transformers' fine-tuning script. The network returns a training target."""
    transformers = pytest.importorskip("transformers")
    processor = transformers.DetrImageProcessor(
        size={"max_height": 600, "max_width": 600}, do_pad=True, pad_size={"height": 600, "width": 600}
    )
    image = np.zeros((150, 300, 3), np.uint8)
    annotation = {"bbox": [30, 60, 90, 45], "category_id": 0, "area": 1}
    target = processor(image, {"image_id": 0, "annotations": [annotation]}, return_tensors="pt")["labels"][0]

    def run_network(pixel_values, pixel_mask):
        assert pixel_values.shape[2:] == (600, side) and pixel_mask.sum() == side * side / 2
        boxes = target["boxes"] * torch.tensor([1, side / 600] * 2)
        return transformers.utils.ModelOutput(logits=torch.tensor([[[9.0, 0.0]]]), pred_boxes=boxes[None])

    run_network.config = transformers.PretrainedConfig(id2label={0: "crate"})
    monkeypatch.setattr(hugging_face, "_load_model", lambda address: (run_network, processor))
    (result,) = yolore.predict(model="hf://owner/name", source=image, imgsz=imgsz, device="cpu")
    np.testing.assert_allclose(result.boxes.xyxy, [[30, 60, 120, 105]], atol=0.01)
