"""A timm feature extractor as the first layer of a graph."""

import logging

import torch
from torch import Tensor

from yolore.models.blocks.base import Block, FeatureShape
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option


class TimmBackbone(Block):
    """The timm model `name`, with the input normalisation of its pretrained weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        import timm  # Deferred, because the import takes two seconds.

        super().__init__()
        # A source prefix such as `hf-hub:` would let a model file trigger an arbitrary download.
        if ":" in name or not timm.is_model(name):
            raise YoloreError(f"{format_option('backbone')}: timm has no model named {name!r}")
        self.name = name
        # Files load on the meta device, where timm's non-persistent buffers would stay uninitialised.
        # `fork_rng` keeps the initialisation on the CPU from advancing the caller's random state.
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            try:
                self.net = timm.create_model(name, features_only=True)
                levels = zip(self.net.feature_info.reduction(), self.net.feature_info.channels(), strict=True)
                self.shapes = tuple(FeatureShape(stride, width) for stride, width in levels)
                self._check_feature_layout()
            except (RuntimeError, ValueError, AssertionError, AttributeError) as error:
                raise YoloreError(
                    f"{format_option('backbone', name)} must return feature maps for any image size: {error}"
                ) from error
        for statistic in "mean", "std":
            self.register_buffer(statistic, torch.tensor(self.net.pretrained_cfg[statistic]).view(1, 3, 1, 1))

    @torch.no_grad()
    def _check_feature_layout(self) -> None:
        last_shape = self.shapes[-1]
        feature_maps = self.net.eval()(torch.zeros(1, 3, 2 * last_shape.stride, 3 * last_shape.stride))
        if feature_maps[-1].shape[1:] != (last_shape.width, 2, 3):
            raise ValueError("its feature maps are not channels-first")
        self.net.train()

    def load_pretrained_weights(self) -> tuple[str, str | None]:
        """Load the ImageNet weights, downloading them if necessary, and return their source and licence."""
        import timm
        from huggingface_hub import try_to_load_from_cache

        config = self.net.pretrained_cfg
        source = config.get("hf_hub_id") or self.name
        cached_path = try_to_load_from_cache(source, "model.safetensors")
        overlay = {"file": cached_path} if isinstance(cached_path, str) else None
        if overlay is None:
            log(f"Fetching the ImageNet weights {source}")
        # timm would warn that the classifier's weights are unused.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        try:
            pretrained = timm.create_model(
                self.name, True, features_only=True, pretrained_cfg_overlay=overlay
            )
        except Exception as error:  # The hub's client raises many unrelated types.
            raise YoloreError(
                f"cannot fetch the weights of {self.name}: {str(error).splitlines()[0]} "
                f"Without network access, train from scratch with {format_option('model', 'yolov8n')}, "
                "or from a file."
            ) from error
        self.net.load_state_dict(pretrained.state_dict())
        return source, config.get("license")

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        self.require(inputs == (FeatureShape(1, 3),), "must take the image as its input")
        return FeatureShape(self.shapes[-1].stride, 0, self.shapes)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature map of every stage for (B, 3, H, W) RGB `images` in [0, 1]."""
        return self.net((images - self.mean) / self.std)
