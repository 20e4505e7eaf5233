"""Reproduce Table 1 or 2 of "Knowledge Distillation in YOLOX-ViT" on any labelled data set.

Runs under --out are reused, so Table 2 takes its teachers from Table 1, and an interrupted script resumes.
"""

import argparse
from itertools import product
from pathlib import Path

import yolore

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", choices=["1", "2"])
parser.add_argument("--data", required=True)
parser.add_argument(
    "--test", help="labelled frames of another survey to score on; by default --data's val split"
)
parser.add_argument("--out", type=Path, default=Path("runs/yolox-vit"))
parser.add_argument("--large", default="yolox-l")
parser.add_argument("--epochs", type=int, default=300)
parser.add_argument("--imgsz", type=int, default=640)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
TEACHERS, STUDENTS = [arguments.large, f"{arguments.large}-vit"], ["yolox-nano", "yolox-nano-vit"]
PERCENTAGE_KEYS = "precision", "map50", "map", "detected_share", "false_alarm_share"


def train_or_load(command, run_name, **options):
    """Call the function `command` with `options` unless the run `run_name` is complete. Returns its model."""
    run_directory = arguments.out / f"seed{arguments.seed}" / run_name
    if not (run_directory / "report.html").exists():
        command(
            data=arguments.data,
            epochs=arguments.epochs,
            imgsz=arguments.imgsz,
            seed=arguments.seed,
            optimizer="sgd",
            out=run_directory,
            resume=True,
            **options,
        )
    return yolore.load(run_directory)


def train_without_teacher(architecture, augment):
    """Train `architecture` on the labels only, with the augmentation preset `augment`."""
    return train_or_load(
        yolore.train, f"{architecture}-{augment}", model=architecture, augment=augment, memory=0
    )


def evaluate_model(model, recall=None):
    """Score `model` on the test data. With `recall`, also count the false positives at that recall."""
    split = "all" if arguments.test else "val"
    return model.val(arguments.test or arguments.data, split=split, protocol="coco", recall=recall)


def print_scores(label, model, control=None):
    """Print the row `label` for `model`. The last column compares it with `control` at equal recall."""
    recall = evaluate_model(control).recall if control else None
    metrics = evaluate_model(model, recall)
    percentages = (f"{100 * metrics[key]:.1f}" for key in PERCENTAGE_KEYS)
    fp_at_recall = "-"
    if control:
        fp_at_recall = f"{metrics.fp_at_recall} / {evaluate_model(control, recall).fp_at_recall}"
    cells = [label, str(metrics.tp), str(metrics.fp), *percentages, fp_at_recall]
    print(f"| {' | '.join(cells)} |", flush=True)


print(
    "| Model | TP | FP | Pr | AP50 | AP | Detected, % of time | False positive, % of time "
    "| FP at equal recall |"
)
print("|---" * 9 + "|")
if arguments.table == "1":
    for augment, architecture in product(["photo", "none"], TEACHERS + STUDENTS):
        print_scores(
            architecture + " noAug" * (augment == "none"), train_without_teacher(architecture, augment)
        )
else:
    for architecture in STUDENTS:
        # The paper distils offline with no augmentation. The default method is online, with augmentation.
        for augment, options in (
            ("none", {"method": "yolox-kd", "offline": True}),
            ("photo", {"method": "dense"}),
        ):
            control = train_without_teacher(architecture, augment)
            print_scores(architecture + " noAug" * (augment == "none"), control)
            for teacher_architecture in TEACHERS:
                run_name = f"{architecture}-{options['method']}-{teacher_architecture}"
                teacher = train_without_teacher(teacher_architecture, "photo")
                student = train_or_load(
                    yolore.distill, run_name, model=architecture, teacher=teacher, **options
                )
                print_scores(
                    f"{architecture}, {options['method']} from {teacher_architecture}", student, control
                )
