"""The model families. To add one, define its `Family` and list it in `FAMILIES`."""

from dataclasses import dataclass, replace

from yolore.models.families.spec import Family, ReferenceHyperparameters
from yolore.models.families.yolo11 import YOLO11, YOLO26
from yolore.models.families.yolov8 import YOLOV8
from yolore.models.families.yolox import YOLOX
from yolore.utils.errors import get_choice

ULTRALYTICS = replace(YOLOV8, name="ultralytics", scales={})
"""Imported checkpoints of any generation. Each defines its own graph; they share loss and hyperparameters."""

FAMILIES = {family.name: family for family in (YOLOV8, YOLO11, YOLO26, YOLOX, ULTRALYTICS)}
PRUNED_SUFFIX = "-pruned"


def get_families_by_model_name() -> dict[str, Family]:
    """Return the family of each model that can be built by name."""
    return {name: family for family in FAMILIES.values() for name in family.scales}


@dataclass(frozen=True)
class Architecture:
    """A model's name and family. Its `LayerGraph` defines the layers."""

    name: str
    """The name of a built-in model, or the name that an imported checkpoint stores."""
    family_name: str
    backbone: str | None = None
    """The timm model that replaces the family's backbone."""

    def __post_init__(self) -> None:
        get_choice(FAMILIES, self.family_name, "family")

    @property
    def family(self) -> Family:
        """The specification of the family `family_name`."""
        return FAMILIES[self.family_name]

    @property
    def is_pruned(self) -> bool:
        """Whether pruning removed channels or blocks from the named model."""
        return self.name.endswith(PRUNED_SUFFIX)

    @property
    def reference_hyperparameters(self) -> ReferenceHyperparameters:
        """The authors' training hyperparameters for this scale, or else for the family."""
        scale = self.family.scales.get(self.name.removesuffix(PRUNED_SUFFIX))
        return (
            scale.reference_hyperparameters
            if scale and scale.reference_hyperparameters
            else self.family.reference_hyperparameters
        )
