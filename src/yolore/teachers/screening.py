"""Screening of teachers and data sets, so that a student does not learn a teacher's hallucinations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from yolore.datasets.dataset import Dataset
from yolore.structures.class_names import format_class_names
from yolore.structures.samples import Sample, find_present_classes
from yolore.teachers.hallucination import Hallucination, find_hallucinations
from yolore.teachers.pseudo_labels import select_unannotated_samples
from yolore.teachers.teacher_models import TeacherModel, make_teacher_predictor
from yolore.utils import distributed
from yolore.utils.errors import YoloreError, format_option


@dataclass(frozen=True)
class HallucinationFinding:
    """A teacher that hallucinates in one data set."""

    teacher_name: str
    dataset: Dataset
    evidence: Hallucination

    def __str__(self) -> str:
        evidence = self.evidence
        return (
            f"{format_option('teacher', self.teacher_name)} hallucinates "
            f"{format_class_names(evidence.classes)} in {self.dataset.path}: in {evidence.failed_count} of "
            f"{evidence.detected_count} sampled images with a detection, its boxes do not follow scaling or "
            "mirroring, or it also detects the classes in noise"
        )

    def make_error(self) -> YoloreError:
        """Return the error that stops a run because of this finding."""
        return YoloreError(
            f"{self}. Pass the images that show these classes as a separate data set in "
            f"{format_option('data')}, or exclude the classes. If the detections are correct, add "
            f"{format_option('trust_teachers', True)}"
        )


@dataclass(frozen=True)
class ScreeningResult:
    """Teachers and data sets from which no detected hallucination can be learned."""

    teachers: Sequence[TeacherModel]
    """A hallucinating teacher is replaced by its predictor, because its dense outputs cannot be masked."""
    datasets: Sequence[Dataset]
    """Where a teacher hallucinates, the images are marked as annotated for its classes, with no object."""
    findings: Sequence[HallucinationFinding] = ()

    @property
    def hallucinated_classes(self) -> set[str]:
        """The classes of all findings."""
        return {name for finding in self.findings for name in finding.evidence.classes}

    def require_objects(self, samples: Sequence[Sample]) -> None:
        """Raise `YoloreError` if none of a finding's classes has an object in `samples`."""
        present_classes = find_present_classes(samples)
        for finding in self.findings:
            if present_classes.isdisjoint(finding.evidence.classes):
                raise finding.make_error()


def screen_teachers(
    teachers: Sequence[TeacherModel],
    teacher_names: Sequence[str],
    datasets: Sequence[Dataset],
    classes: Collection[str],
    conf: float,
    device: torch.device,
) -> ScreeningResult:
    """Test each teacher for hallucinations, on the training images that it would label.

    Args:
        teachers: The models to test.
        teacher_names: Each teacher's name, for messages.
        datasets: The data sets, which are tested separately.
        classes: The student's classes.
        conf: The confidence threshold of the pseudo-labels.
        device: The device on which a `Detector` runs.

    Raises:
        YoloreError: If the hallucinations cannot be separated from real objects.
    """
    screened_teachers, screened_datasets = list(teachers), list(datasets)
    findings = []
    for teacher_index, (teacher, teacher_name) in enumerate(zip(teachers, teacher_names, strict=True)):
        predictor = make_teacher_predictor(teacher, device)
        shared_classes = frozenset(teacher.names).intersection(classes)
        other_teachers = [*teachers[:teacher_index], *teachers[teacher_index + 1 :]]
        other_classes = {name for other in other_teachers for name in other.names}
        for dataset_index, dataset in enumerate(screened_datasets):
            samples = select_unannotated_samples(dataset.get_split("train"), shared_classes)
            unannotated_classes = {name for sample in samples for name in shared_classes - sample.annotated}
            search = partial(find_hallucinations, predictor, samples, unannotated_classes, conf)
            for evidence in distributed.run_on_main_rank(search):
                finding = HallucinationFinding(teacher_name, dataset, evidence)
                # Marking the images as background would also override a correct teacher of the same classes.
                has_other_teacher = not other_classes.isdisjoint(evidence.classes)
                if evidence.has_real_objects or has_other_teacher or len(datasets) == 1:
                    raise finding.make_error()
                findings.append(finding)
                screened_teachers[teacher_index] = predictor
                mark_absent = partial(Sample.mark_annotated, classes=evidence.classes)
                screened = screened_datasets[dataset_index].map_samples(mark_absent, dataset.classes)
                screened_datasets[dataset_index] = screened
    return ScreeningResult(screened_teachers, screened_datasets, findings)
