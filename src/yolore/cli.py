"""The command line: parse a command's options, run the command, and print a user error as one message."""

import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import MISSING, fields, replace
from typing import Any, get_origin

import tyro

import yolore
from yolore.api.options import OPTIONS_BY_COMMAND
from yolore.api.options.common import Options, format_flag
from yolore.api.options.inference import NUMBERED_DIRECTORY, PredictOptions
from yolore.api.options.keywords import expand_imgsz, read_settings, require_known_options
from yolore.api.options.text_values import parse_value, split_list
from yolore.utils.errors import YoloreError, format_option, use_flag_spelling
from yolore.utils.privacy import strip_credentials
from yolore.utils.process import tune_process

_KEY_VALUE_PATTERN = re.compile(r"([a-z][a-z0-9_-]*)=(.*)", re.DOTALL)
_COMMA_SEPARATED_OPTIONS = {"classes", "names", "keep", "rename", "seeds", "tasks", "log"}
"""The other list options contain paths, URLs or methods, so a comma separates them only inside brackets."""


def _parse_pair_value(name: str, text: str, annotation: Any) -> Any:
    """Parse `text`, the value of a `key=value` argument, as the option `name` of type `annotation`."""
    if text in ("None", "null"):
        return None
    if name == "imgsz" and ("," in text or text.startswith("[")):
        return parse_value(name, split_list(text.strip("[]()")), annotation)
    is_bracketed = text.startswith("[") and text.endswith("]")
    if get_origin(annotation) is tuple and (is_bracketed or name in _COMMA_SEPARATED_OPTIONS):
        return parse_value(name, split_list(text[1:-1] if is_bracketed else text), annotation)
    return parse_value(name, text, annotation)


def _join_imgsz_sides(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--imgsz HEIGHT WIDTH` and `--imgsz HEIGHT,WIDTH` as `imgsz=HEIGHT,WIDTH`."""
    pattern = r"(?<![^\0])--imgsz[\0=][\[(]?(\d+)[\0, ]+(\d+)[\])]?(?![^\0])"
    return re.sub(pattern, r"imgsz=\1,\2", "\0".join(arguments)).split("\0") if arguments else []


def _split_arguments(
    arguments: Sequence[str], options_class: type[Options]
) -> tuple[list[str], dict[str, Any]]:
    """Separate `arguments` into the flags with their values, and the parsed `key=value` pairs."""
    annotations = {field.name: field.type for field in fields(options_class)}
    flags: list[str] = []
    pairs = {}
    pending_option = None  # The option of the last flag, while it can take another value.
    for argument in arguments:
        pair = _KEY_VALUE_PATTERN.fullmatch(argument)
        name = pair[1].replace("-", "_") if pair else ""
        if argument.startswith("-"):
            pending_option = argument.lstrip("-").replace("-", "_")
            if annotations.get(pending_option) in (None, bool, bool | None):
                pending_option = None
        elif pending_option and (
            flags[-1].startswith("--") or pending_option == "rename" or name not in annotations
        ):
            if get_origin(annotations[pending_option]) is not tuple:
                pending_option = None
        elif pair:
            name = "settings" if name == "cfg" else name
            require_known_options([name], options_class)
            pairs[name] = _parse_pair_value(name, pair[2], annotations[name])
            pending_option = None
            continue
        flags.append(argument)
    return flags, pairs


def _parse_command_options(options_class: type[Options], arguments: Sequence[str]) -> Options:
    """Parse `arguments`. Flags override `key=value` pairs, which override a settings file."""
    flags, values = _split_arguments(_join_imgsz_sides(arguments), options_class)
    for index, argument in enumerate(flags):
        next_argument = flags[index + 1] if index + 1 < len(flags) else None
        if argument == "--settings" or argument.startswith("--settings="):
            values["settings"] = argument.partition("=")[2] or next_argument
    if settings_path := values.pop("settings", None):
        values = read_settings(settings_path, options_class) | values
    flag_names = {flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag.startswith("--")}
    values = {name: value for name, value in values.items() if name not in flag_names and value is not None}
    # tyro would parse a value such as `-x` as a flag, so it gets placeholders for the required options.
    for field in fields(options_class):
        if field.default is MISSING and field.name in values:
            flags += [format_flag(field.name), "placeholder"]
    program = f"yolore {options_class.command_name}"
    config = tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone, tyro.conf.SuppressFixed
    # tyro's errors quote the arguments and wrap long URLs, so they are repeated without the credentials.
    has_credentials = strip_credentials(flags) != flags
    try:
        with redirect_stderr(io.StringIO() if has_credentials else sys.stderr):
            options = tyro.cli(options_class, prog=program, args=flags, config=config)
    except SystemExit as exit_request:
        if exit_request.code and has_credentials:
            tyro.cli(options_class, prog=program, args=strip_credentials(flags), config=config)
        raise
    return replace(options, settings=None, **expand_imgsz(values, options_class))


def parse_arguments(arguments: Sequence[str]) -> Options:
    """Parse `arguments`, a command's name and its options.

    Raises `SystemExit` after printing the help, the version or a usage error.
    """
    command_name = arguments[0] if arguments else "--help"
    # Building parsers takes most of the time of `--help`, so only the named command's is built.
    if command_name in OPTIONS_BY_COMMAND:
        return _parse_command_options(OPTIONS_BY_COMMAND[command_name], arguments[1:])
    if command_name in ("--version", "version"):
        print(f"yolore {yolore.__version__}")
        raise SystemExit(0)
    summaries = "\n".join(f"  {name:<9} {options.__doc__}" for name, options in OPTIONS_BY_COMMAND.items())
    usage = (
        "usage: yolore COMMAND [--help] [--FLAG VALUE | KEY=VALUE ...]\n"
        f"       yolore --version\n\n{summaries}"
    )
    if command_name in ("-h", "--help", "help"):
        print(usage)
        raise SystemExit(0)
    _print_error(f"error: unknown command {strip_credentials(command_name)!r}\n{usage}")
    raise SystemExit(2)


def _print_error(message: str) -> None:
    with suppress(OSError):
        print(message, file=sys.stderr)


@use_flag_spelling()
def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return the exit code."""
    options = None
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        if isinstance(options, PredictOptions):  # On the command line it always writes all of its results.
            options = replace(options, out=options.out or NUMBERED_DIRECTORY, stream=None)
        getattr(yolore, options.command_name)(**vars(options))
    except YoloreError as error:
        _print_error(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        hint = f" Add {format_option('resume')} to continue." if hasattr(options, "resume") else ""
        _print_error(f"Stopped.{hint}")
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def run_console_script() -> int:
    """Run `main` as the entry point of a process, after applying the process-wide settings."""
    tune_process()
    try:
        return main()
    except BrokenPipeError:  # The reader of `--help` has closed stdout.
        return 0
    finally:
        # At exit, Python would report failure for buffered output that a closed pipe cannot take.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
