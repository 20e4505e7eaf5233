"""CSV annotation tables."""

from support.helpers import list_objects_by_stem
from support.labels import DOG_OBJECTS, write_files

from yolore.datasets.reading import read_dataset

CSV_TABLE = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,50,dog,10,10,50,40\n"


def test_image_without_a_roboflow_csv_row_is_background():
    write_files({"train/a.jpg": None, "train/b.jpg": None, "train/_annotations.csv": CSV_TABLE})
    write_files({"valid/a.jpg": None, "valid/_annotations.csv": CSV_TABLE.replace("dog", "cat")})
    dataset = read_dataset("d")
    assert list_objects_by_stem(dataset.splits["train"]) == {"a": DOG_OBJECTS, "b": []}
    assert {sample.annotated for sample in dataset.get_split("all")} == {frozenset({"cat", "dog"})}
