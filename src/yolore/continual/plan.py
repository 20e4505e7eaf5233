"""The description of an extension: which steps run, with which methods and limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yolore.continual.branch import BranchMethod
    from yolore.continual.consolidation import ConsolidationConfig
    from yolore.continual.hybrid import HybridMethod
    from yolore.continual.method import ContinualMethod

DEFAULT_MAX_DROP = 0.01

# The subdirectories of a run's secondary stages. The main stage writes into the run directory.
UPDATE_STAGE = "update"
BRANCH_STAGE = "branch"
SEPARATE_BRANCH_STAGE = "separate-branch"
CONSOLIDATION_STAGE = "fold"
ALL_IMAGES_STAGE = "all-images"
STAGE_NAMES = (
    UPDATE_STAGE,
    BRANCH_STAGE,
    SEPARATE_BRANCH_STAGE,
    CONSOLIDATION_STAGE,
    ALL_IMAGES_STAGE,
)


@dataclass(frozen=True)
class ExtensionRequest:
    """The user's choices that determine the plan."""

    method: str | None = None
    """`NAME` or `NAME:SETTING=VALUE,...`. None selects the default."""
    max_drop: float | None = None
    """The mAP50 that the old classes may lose, from 0 to 1."""
    checks_forgetting: bool = True
    """If false, no step is checked or reverted, so that a benchmark measures the method alone."""


@dataclass(frozen=True)
class NetworkStep:
    """Trains the existing network in one stage."""

    method: "ContinualMethod"
    checks_forgetting: bool
    """Whether the weights are interpolated towards the old ones until the drop is at most `max_drop`."""
    uses_replay: bool = True
    stage_name: str = ""


@dataclass(frozen=True)
class BranchStep:
    """Trains a branch on the frozen network."""

    method: "BranchMethod"
    checks_forgetting: bool = False
    """Whether a shared branch is replaced by a separate one if its earlier classes exceed `max_drop`."""
    saves_best: bool = True
    trains_on_all_images: bool = False
    """Whether a final stage adds `Task.reusable_val` to the training images."""
    stage_name: str = ""


@dataclass(frozen=True)
class ConsolidationStep:
    """Distils the trained branch and the old network into one plain network."""

    method: "HybridMethod"
    checks_forgetting: bool = False
    """As in `NetworkStep`. It applies only without `selection`."""
    selection: "ConsolidationConfig | None" = None
    """If set, the plain network replaces the branched model only if it passes these thresholds."""


@dataclass(frozen=True, kw_only=True)
class ExtensionPlan:
    """The steps of one extension, in the order in which they run."""

    method_name: str
    network: NetworkStep | None = None
    branch: BranchStep | None = None
    consolidation: ConsolidationStep | None = None
    max_drop: float = DEFAULT_MAX_DROP
    """The mAP50 that the old classes may lose in a step that checks forgetting, from 0 to 1."""
    skipped_classes: Sequence[str] = ()
    """Known classes whose new labels are not learned."""
