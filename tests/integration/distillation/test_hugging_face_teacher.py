"""A published Hugging Face detector as a predictor and as a teacher."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolore
from yolore import YoloreError

DETR_REPOSITORY = "facebook/detr-resnet-50"


@pytest.fixture(scope="module")
def detr():
    pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(DETR_REPOSITORY, "config.json")
    except Exception as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    return yolore.load(f"hf://{DETR_REPOSITORY}")


def test_detections_match_the_transformers_pipeline(detr, unpack_dataset):
    import transformers

    Path("images").mkdir()
    for index, path in enumerate(sorted(unpack_dataset("coco-tiny").rglob("*.jpg"))[:3]):
        Image.open(path).convert("RGB").resize((320, 250)).save(f"images/{index}.png")
    pipeline = transformers.pipeline("object-detection", DETR_REPOSITORY, device="cpu")
    pipeline.image_processor.do_resize = False
    results = detr.predict("images", imgsz=320, conf=0.7, device="cpu")
    assert len(detr.names) == 80 and not {"N/A", "hat", "door"} & {*detr.names.values()}
    assert sum(map(len, results)) > 3
    for result in results:
        expected = sorted(pipeline(str(result.path), threshold=0.7), key=lambda entry: -entry["score"])
        assert [entry["name"] for entry in result.summary()] == [entry["label"] for entry in expected]
        expected_boxes = np.reshape([list(entry["box"].values()) for entry in expected], (-1, 4))
        np.testing.assert_allclose(result.boxes.xyxy, expected_boxes.clip(0, [320, 250] * 2), atol=1)


@pytest.mark.thorough
def test_model_labels_and_teaches_but_cannot_be_trained(detr, tiny_dataset):
    images = tiny_dataset / "images/val"
    assert yolore.label(model=detr, source=images, imgsz=64, device="cpu", out="labelled").images
    options = {"model": "yolov8n", "classes": ["kite", "clock"], "epochs": 1, "conf": 0.05, "device": "cpu"}
    run = detr.distill(images, teacher_imgsz=64, trust_teachers=True, **options)
    assert run.classes == ["kite", "clock"]
    assert run.model.detector.origins[0].source == f"hf://{DETR_REPOSITORY}"
    with pytest.raises(YoloreError, match="Hugging Face models work only in"):
        detr.train(tiny_dataset)
