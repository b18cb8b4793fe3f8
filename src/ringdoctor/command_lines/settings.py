"""A job's own options, as its flags and its config file give them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ringdoctor.command_lines import allowed
from ringdoctor.command_lines.arguments import CUT, harmless

# argparse takes any start of a flag that is no other's. These are mlx-lm's that matter here.
_SHORTENED = ("model", "adapter-path", "resume-adapter-file", "draft-model", "config", "pipeline")
# mlx-lm's lora.py has these in its config alone.
_CONFIG_KEYS = ("lora_parameters", "lr_schedule", "optimizer_config", "hf_dataset")
# To mlx-lm these are paths, however much they look like prose.
_PATHS = ("model", "data", "adapter_path", "resume_adapter_file", "config")
_SPACED_NAME = re.compile(r"[\w./~+,&()\[\]' -]{1,1024}")
_MLX_LM = re.compile(r"(?:.*/)?(mlx_lm(?:\.\w+)*)")
_NEGATIVE = re.compile(r"-[\d.]+")


class Option(NamedTuple):
    """It may hold a secret. A word that follows no flag has no name."""

    name: str
    value: str


def module_of(name: str, arguments: Sequence[str]) -> str:
    """mlx-lm's module behind a command's or a module's name. Empty if it is not mlx-lm's."""
    match = _MLX_LM.fullmatch(name)
    if match is None or name.endswith(".py"):
        return ""
    if match[1] not in ("mlx_lm", "mlx_lm.cli"):
        return match[1]
    is_subcommand = arguments and allowed.SUBCOMMAND.fullmatch(arguments[0])
    return f"mlx_lm.{arguments[0]}" if is_subcommand else match[1]


def is_mlx_lm(module: str) -> bool:
    return module.partition(".")[0] == "mlx_lm"


def options_of(arguments: Sequence[str], module: str) -> Iterator[Option]:
    """A flag has the word that follows it, or "true" if none does.

    Further words go under its name with a `+`, since they need not be its values.
    """
    name = ""
    for word, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        flag, equals, value = word.partition("=")
        if not _is_flag(word):
            # `key=value` is how some programs override their config.
            is_override = equals and not name and re.fullmatch(r"[\w.]+", flag)
            yield Option(flag, value) if is_override else Option(name, word)
            name = name and f"{name.rstrip('+')}+"
            continue
        name = _spelled_out(flag, module)
        is_switch = is_mlx_lm(module) and flag_of(name) in allowed.SWITCHES
        if equals or is_switch or _is_flag(following):
            yield Option(name, value if equals else "true")
            name = ""


def harmless_settings(options: Iterable[Option], module: str) -> dict[str, str]:
    """The last of each name wins. A switch that is off is left out."""
    settings: dict[str, str] = {}
    for name, value in options:
        flag = flag_of(name)
        if flag in allowed.SWITCHES:
            settings[name] = "false" if value.lower() in ("false", "no", "off") else "true"
        elif flag in allowed.KNOWN_FLAGS:
            is_path = is_mlx_lm(module) and name in _PATHS and _SPACED_NAME.fullmatch(value)
            if is_path or CUT not in harmless(["job.py", flag, value])[2]:
                settings[name] = value
    return {name: value for name, value in settings.items() if value != "false"}


def is_known_setting(name: str) -> bool:
    """Whether the name is one of ours, and so tells nothing of the file that has it."""
    return flag_of(name) in allowed.KNOWN_FLAGS or name in _CONFIG_KEYS


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _is_flag(word: str) -> bool:
    return word.startswith("-") and not _NEGATIVE.fullmatch(word)


def _spelled_out(flag: str, module: str) -> str:
    name = flag.lstrip("-")
    if is_mlx_lm(module) and flag not in allowed.KNOWN_FLAGS:
        longer = [known for known in _SHORTENED if len(name) > 2 and known.startswith(name)]
        name = "config" if flag == "-c" else next(iter(longer), name)
    return name.replace("-", "_")
