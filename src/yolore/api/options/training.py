"""The options of the commands that train."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from yolore.api.options.common import (
    AugmentationPreset,
    CompileLevel,
    Device,
    Names,
    OptimizerName,
    Options,
    PathArgument,
    PathArguments,
    Precision,
    ProtocolName,
    Renames,
    RuntimeOptions,
)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(RuntimeOptions):
    """The options of every command that runs a `Job`."""

    data: PathArguments = ()
    """The data sets: directories, data.yaml or COCO JSON files. Each may be labelled for its own classes."""
    out: PathArgument | None = None
    """The run directory. Default: runs/COMMAND, numbered."""
    resume: bool = False
    """Resume the run in --out, or else the latest run, with its saved options."""
    epochs: int | None = None
    """The number of epochs. Default: derived from the data set's size and the device; 100 in `scenario`."""
    batch: int | None = None
    """The batch size, summed over all GPUs. Default: 8 to 16 per device, or fewer if memory requires it."""
    seed: int = 0
    """The random seed for the initial weights, the order of the images and their augmentation."""
    fraction: float = 1.0
    """The fraction of the training images to use."""
    rename: Renames = ()
    """THEIRS=OURS pairs. Each renames the data set's class THEIRS to OURS."""
    protocol: ProtocolName | None = None
    """The evaluation protocol. Default: voc for VOC XML labels, and otherwise coco."""
    val_every: int | None = None
    """Validate every N epochs, or with 0 only at the end. Default: as often as adds little to the time."""
    patience: int | None = None
    """Stop early once the validation mAP50 has not improved for this many epochs."""
    log: Names = ()
    """Also send each epoch's metrics to these loggers: tensorboard, mlflow or wandb."""
    on_epoch: Callable[[Any], object] | None = None
    """Python only: a callback that receives each epoch's record. If it returns True, training stops."""
    optimizer: OptimizerName | None = None
    """The optimiser. sgd uses the model family's published settings. Default: muon; sgd in `scenario`."""
    lr0: float | None = None
    """The initial learning rate. Default: about 0.002 for muon and adamw, and 0.01 for sgd."""
    lrf: float | None = None
    """The final learning rate, as a fraction of --lr0."""
    backbone_lr: float | None = None
    """The backbone's learning rate as a fraction of --lr0. Default: 0.1 or 0.2 from ImageNet, else 1."""
    weight_decay: float | None = None
    """The weight decay. Normalisation layers and biases are exempt."""
    warmup_epochs: float | None = None
    """The length of the learning-rate warm-up in epochs. Default: a small fraction of the run."""
    augment: AugmentationPreset | None = None
    """The augmentation preset. The individual augmentation options override it. Default: photo."""
    mosaic: float | None = None
    """The probability of a mosaic of four images."""
    close_mosaic: float | None = None
    """The fraction of the run, at its end, in which mosaic and mixup are disabled."""
    mixup: float | None = None
    """The probability of blending two images."""
    copy_paste: float | None = None
    """The probability of pasting cutouts of labelled objects into an image. Default: 1 in `extend`."""
    scale: float | None = None
    """The maximum random change of scale, as a fraction of the image size."""
    fliplr: float | None = None
    """The probability of a horizontal flip."""
    flipud: float | None = None
    """The probability of a vertical flip."""
    noise: float | None = None
    """The standard deviation of the Gaussian noise on half of the images, where 1 is 255 grey levels."""
    compile: CompileLevel = "auto"
    """What torch.compile compiles. `auto` compiles on a GPU if the run is long enough to save time."""
    precision: Precision = "auto"
    """The compute precision. `auto` is bf16 if the device supports it, fp16 on a T4 or V100, else fp32."""


@dataclass(frozen=True, kw_only=True)
class NewModelOptions(TrainingOptions):
    """The options of every command that builds the model it trains."""

    model: PathArgument | None = None
    """An architecture, yolo{v8,11,26}{n,s,m,l,x} or yolox-{nano,tiny,s,m,l,x}[-vit], or a checkpoint."""
    backbone: str | None = None
    """The backbone: a timm model pretrained on ImageNet, or the .pt file of a YOLOv8 classifier."""
    weights: PathArgument | None = None
    """A checkpoint whose matching tensors initialise --model, such as a plain YOLOX for a -vit model."""
    classes: Names = ()
    """Train only on these classes."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(NewModelOptions):
    """Train a detector: by default YOLOv8n on a pretrained MobileNetV4, which is downloaded once."""

    command_name = "train"

    memory: int = 500
    """The number of training images to copy into the run's replay memory, memory/, for a later `extend`."""


@dataclass(frozen=True, kw_only=True)
class ExtendOptions(TrainingOptions):
    """Add classes to a trained detector without forgetting the old ones (class-incremental learning)."""

    command_name = "extend"

    model: PathArgument | None = None
    """The trained detector to extend."""
    old_data: PathArguments = ()
    """Images of the old classes to replay, with or without labels, or an earlier run's memory/ directory."""
    method: str | None = None
    """frozen (a new branch), hybrid (one network), yolo-lwf, lwf, erd, rclpod or finetune.
    Default: a branch, which for many new classes is consolidated into one network if that scores higher."""
    memory: int | None = None
    """The number of old images to replay (default: 2,000) and to copy into memory/ (default: 500)."""
    keep: Names = ()
    """Keep only these of the old classes."""
    max_drop: float | None = None
    """The maximum loss of mAP50 on the old classes, in points.
    Default: 1, unless --method trades old accuracy for new."""


@dataclass(frozen=True, kw_only=True)
class DistillOptions(NewModelOptions):
    """Distil one or more teachers into a small student, by default yolox-nano. Labels are optional."""

    command_name = "distill"

    teacher: PathArguments = ()
    """Trained detectors of any family: checkpoints, ONNX files, or Hugging Face models as hf://OWNER/NAME."""
    speedup: float | None = None
    """Instead of --model: prune the teacher, or reduce its image size, to run this many times as fast."""
    latency_device: Device = "cpu"
    """The device on which latency is measured, for --speedup and the report. A CPU uses one thread."""
    teacher_imgsz: int | None = None
    """The image size of the teachers. Default: each teacher's own."""
    conf: float = 0.5
    """The minimum confidence at which a teacher's detection becomes a pseudo-label on an unlabelled image."""
    trust_teachers: bool = False
    """Skip the check for teachers that hallucinate their classes in the unlabelled images."""
    method: str = "dense"
    """The distillation loss: dense, or yolox-kd for the loss of the YOLOX-ViT paper."""
    offline: bool = False
    """Compute the teachers' outputs once and cache them. This disables augmentation."""
    control: bool = False
    """Also train the student without a teacher, and compare the two."""


@dataclass(frozen=True, kw_only=True)
class ScenarioOptions(NewModelOptions):
    """Benchmark continual-learning methods on a data set whose classes are split into tasks."""

    command_name = "scenario"

    tasks: Names = ()
    """The class splits, each as NpM: N classes in the first task and M in each later one, such as 15p5."""
    methods: Names = ("joint", "finetune", "yolo-lwf+ocdm", "hybrid+ocdm")
    """The methods to compare: joint, default (what `extend` does without --method), or a method of `extend`
    as NAME[+ocdm][:SETTING=VALUE,...]."""
    memory: int | None = None
    """The number of images in the replay memory. Default: 5% of the training images."""
    seeds: tuple[int, ...] = ()
    """Repeat the benchmark with each of these seeds, and report the mean."""
    first_epochs: int | None = None
    """The number of epochs for the first task and for `joint`. Default: --epochs."""


@dataclass(frozen=True, kw_only=True)
class DemoOptions(Options):
    """Train on generated images, add classes by fine-tuning and by `extend`, and compare the forgetting."""

    command_name = "demo"

    out: PathArgument | None = None
    """The run directory. Default: runs/demo, numbered."""
    device: Device | None = None
    """cpu, cuda, or a GPU index. Default: the GPU, if there is one."""
    seed: int = 0
    """The random seed for the generated images and the training."""
