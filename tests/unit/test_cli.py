"""Parsing the command line, and its error messages."""

import shlex

import pytest
from support.helpers import write_file

import yolore
from yolore import YoloreError, cli


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data nowhere", "nowhere: no such file"),
        ("train", "--data is required"),
        ("train --data {data} --model yolov9", "yolov9"),
        ("train --data {data} --imgsz 100", "--imgsz must be a multiple of 32"),
        ("train --data {data} --epochs 0", "--epochs must be"),
        ("train --data {data} --device 99", "--device 99 is not available"),
        ("train --data {data} --model yolov8n --classes zebra", "no class named zebra"),
        ("train --data {data} --model yolov8n --out {data}/data.yaml/run", "data.yaml/run: Not a directory"),
        ("train --data {data}/images", "no training image has a label"),
        ("train data={data} epoch=3", "no option epoch; did you mean epochs?"),
        ("train data={data} resume=perhaps", "resume= takes True or False"),
        ("train --settings {data}/data.yaml", "data.yaml: `train` has no option"),
        ("train --settings missing.yaml", "missing.yaml: No such file"),
        ("val --data {data}", "either --model or --predictions"),
        ("val --data {data} --model {data}/data.yaml", "data.yaml: "),
        ("predict --source {data} --model yolov8n", "no weights"),
        ("scenario --data {data} --tasks 5p1", "N below the 5 classes"),
    ],
)
def test_main_prints_a_user_error_as_one_line(arguments, message, tiny_dataset, capfd):
    assert cli.main(arguments.format(data=tiny_dataset).split()) == 1
    stdout, stderr = capfd.readouterr()
    last_line = stderr.splitlines()[-1]
    assert not stdout and last_line.startswith("error: ") and message in last_line


def test_errors_name_flags_on_the_command_line_and_keywords_in_python(capfd):
    assert cli.main(["train", "--data", "d", "--patience", "2", "--val-every", "0"]) == 1
    assert "--patience needs validation during training, which --val-every 0" in capfd.readouterr().err
    with pytest.raises(YoloreError, match=r"^patience= needs validation during training, which val_every=0"):
        yolore.train(data="d", patience=2, val_every=0)


@pytest.mark.parametrize(
    ("pairs", "flags"),
    [
        (
            "predict model=m.pt source=a,b.jpg conf=0.4 save=True save-txt=false classes=0,2",
            "predict --model m.pt --source a,b.jpg --conf 0.4 --save --classes 0 2",
        ),
        (
            "predict --source conf=1.jpg b=2.jpg model=m.pt --verbose imgsz=None",
            "predict --model m.pt --verbose --source conf=1.jpg b=2.jpg",
        ),
        (
            "train 'data=[a, b]' rename=x=y,scale=ruler lr0=1e-3",
            "train --data a b --lr0 0.001 --rename x=y scale=ruler",
        ),
        (
            "train cfg=run.yaml epochs=5 resume=False --seed 2",
            "train --data a --epochs 5 --lr0 0.001 --rename x=y --seed 2",
        ),
    ],
)
def test_pairs_and_settings_files_parse_like_flags(pairs, flags):
    write_file("run.yaml", "data: a\nepochs: 3\nlr0: 1e-3\nrename: x=y\nresume: true\nseed: 1\n")
    assert cli.parse_arguments(shlex.split(pairs)) == cli.parse_arguments(flags.split())


def test_values_of_the_rename_flag_are_not_parsed_as_pairs():
    assert cli.parse_arguments(["train", "--rename", "x=y", "scale=ruler"]).rename == ("x=y", "scale=ruler")


def test_a_pair_sets_an_optional_boolean_to_false():
    assert cli.parse_arguments(["train", "verbose=False"]).verbose is False


def test_version_flag_prints_the_version(capsys):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(["--version"])
    assert (exit_info.value.code, capsys.readouterr().out) == (0, f"yolore {yolore.__version__}\n")


def test_an_unknown_command_prints_the_usage(capsys):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(["trian"])
    assert exit_info.value.code == 2 and "unknown command 'trian'\nusage:" in capsys.readouterr().err
