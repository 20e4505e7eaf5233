"""Decorators that give a command, and a method of `Model`, the keyword signature of an options class."""

import functools
import inspect
import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, Concatenate, cast

from yolore.api.options.common import Options
from yolore.api.options.keywords import build_options
from yolore.api.runs import directories
from yolore.utils.console import IS_MAIN_RANK, silence_logs
from yolore.utils.errors import YoloreError, convert_to_user_errors
from yolore.utils.process import limit_library_threads, preserve_random_state, warm_allocator


def _replace_parameters(wrapper: Callable[..., object], parameters: list[inspect.Parameter]) -> None:
    """Make `help` and interactive shells show `parameters` for `wrapper`."""
    signature = inspect.signature(wrapper).replace(parameters=parameters)
    wrapper.__signature__ = signature  # type: ignore[attr-defined]


def define_command[**P, OptionsT: Options, ResultT](
    options_class: Callable[P, OptionsT],
) -> Callable[[Callable[[OptionsT], ResultT]], Callable[P, ResultT]]:
    """Turn a function of one `options_class` instance into a function of that class's fields.

    The command validates its keywords, converts system errors to `YoloreError`, holds the locks of its output
    directories, restores the caller's random state, and prints its result if `json` is set.
    """

    def decorate(function: Callable[[OptionsT], ResultT]) -> Callable[P, ResultT]:
        @functools.wraps(function)
        def run_command(*args: P.args, **kwargs: P.kwargs) -> ResultT:
            if args:
                raise YoloreError(f"`{function.__name__}` takes only keyword arguments, such as `data=`")
            warm_allocator()
            with convert_to_user_errors(), limit_library_threads():
                options = build_options(cast(type[OptionsT], options_class), kwargs)
                # Restoring the state after other commands would disturb a thread that is using it.
                uses_random_state = hasattr(options, "seed") or options.command_name == "export"
                random_state = preserve_random_state() if uses_random_state else nullcontext()
                with random_state, directories.hold_locks(), silence_logs(options.verbose is False):
                    result = function(options)
                if options.json and IS_MAIN_RANK:
                    with suppress(BrokenPipeError):  # The reader has closed stdout.
                        print(json.dumps(getattr(result, "summary", result), default=str), flush=True)
            return result

        run_command.__doc__ = options_class.__doc__
        _replace_parameters(run_command, list(inspect.signature(options_class).parameters.values()))
        return run_command

    return decorate


def define_method[**P, SelfT, ResultT](
    signature_class: Callable[P, Options],
) -> Callable[[Callable[[SelfT, dict[str, Any]], ResultT]], Callable[Concatenate[SelfT, P], ResultT]]:
    """Turn a method of one dictionary of keywords into a method with the parameters of `signature_class`.

    The method passes the keywords to its command, which validates them.
    """
    parameters = list(inspect.signature(signature_class).parameters.values())
    positional_names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    def decorate(
        method: Callable[[SelfT, dict[str, Any]], ResultT],
    ) -> Callable[Concatenate[SelfT, P], ResultT]:
        @functools.wraps(method)
        def call_method(self: SelfT, /, *args: P.args, **kwargs: P.kwargs) -> ResultT:
            if len(args) > len(positional_names):
                raise TypeError(
                    f"{method.__qualname__}() takes at most {len(positional_names)} positional arguments, "
                    f"but {len(args)} were given"
                )
            return method(self, dict(**dict(zip(positional_names, args, strict=False)), **kwargs))

        _replace_parameters(
            call_method, [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *parameters]
        )
        return call_method

    return decorate
