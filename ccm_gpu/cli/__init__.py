"""The command line. Paths and column names are ordinary arguments; every `key=value` goes to Hydra."""

import argparse
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, cast

from ccm_gpu.errors import UserError

OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.@/]*=|~\w+$")  # key=value, or ~cue to leave a cue out
INTERRUPTED = 130
EPILOG = (
    "Settings are key=value, after any command: method=ccm, device=cpu, seed=1, svm.C=10, tune=false. "
    "docs/configuration.md lists them all."
)


class _Once(argparse.Action):
    """Stores a value. Argparse's own action would let a second one silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag and getattr(namespace, self.dest) is not self.default:
            parser.error(f"{flag} is given twice")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="ccm-gpu", description="Learn to label radiographs, and find wrong labels.", epilog=EPILOG)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    data_help = "a folder of class folders, or a table with the columns path and label"
    options: dict[str, tuple[list[str], dict[str, Any]]] = {
        "MODEL": (["model"], {"metavar": "MODEL", "help": "a RUN folder, or its model.safetensors"}),
        "DATA": (["data"], {"metavar": "DATA", "help": data_help}),
        "IMAGE": (["inputs"], {"metavar": "IMAGE", "nargs": 1}),
        "IMAGES": (["inputs"], {"metavar": "IMAGE_OR_FOLDER", "nargs": "+"}),
        "test": (["--test"], {"metavar": "DATA", "help": "images to score the model on"}),
        "in": (["--in"], {"dest": "data", "metavar": "DATA", "required": True, "help": data_help}),
        "RUN": (["--out"], {"metavar": "RUN", "required": True, "help": "the folder for the results"}),
        "RUN?": (["--out"], {"metavar": "RUN", "help": "the folder for the results (default: runs/demo)"}),
        "CSV?": (["--out"], {"metavar": "FILE.csv", "help": "default: standard output"}),
        "PNG": (["--out"], {"metavar": "FILE.png", "required": True}),
        "PNG?": (["--out"], {"metavar": "FILE.png", "help": "also draw a contact sheet"}),
        "irma": (
            ["--irma-table"],
            {"metavar": "FILE", "help": "the IRMA code table, for the official hierarchical error"},
        ),
    }
    commands = {}
    for name, signature, purpose in (
        ("demo", "RUN?", "train and test on synthetic phantoms"),
        ("train", "DATA test RUN irma", "train a model"),
        ("crossval", "DATA RUN irma", "measure a method's error by cross-validation"),
        ("evaluate", "MODEL DATA RUN irma", "score a model on labelled images"),
        ("predict", "MODEL IMAGES CSV?", "label images"),
        ("audit", "DATA RUN", "rank images by how likely their label is wrong"),
        ("explain", "MODEL IMAGE PNG", "draw what a prediction rests on"),
        ("similar", "MODEL IMAGE in PNG?", "list the labelled images most like one image"),
        ("clear-cache", "", "delete what cache.enabled=true has kept"),
    ):
        command = commands[name] = subparsers.add_parser(name, help=purpose, description=purpose, epilog=EPILOG)
        for flags, details in map(options.__getitem__, signature.split()):
            command.add_argument(*flags, type=Path, **details)
        if "DATA" in signature or name == "similar":
            command.add_argument("--label", metavar="NAME", help="the label column, or DICOM tags joined by +")
            command.add_argument("--path-column", metavar="NAME", help="the column of file paths")
            command.add_argument("--patient", metavar="NAME", help="the column, or DICOM tag, of patient ids")
            command.add_argument("--patient-pattern", metavar="REGEX", help="its first group in a path is the patient")
            command.add_argument("--images", metavar="FOLDER", type=Path, help="where a table's files lie")
        if signature and name != "demo":
            command.add_argument("--backbone", metavar="ID_OR_FOLDER", help="the network of a pretrained method")
        if signature:
            command.add_argument("--overwrite", action="store_true", help="replace what --out holds")
    commands["similar"].add_argument("--top", type=int, default=10, help="how many images (default: %(default)s)")
    for name in ("train", "crossval"):
        commands[name].add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b,c")
    return parser, commands


def parse(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Split a command line into ordinary arguments and Hydra overrides."""
    ordinary: list[str] = []
    overrides: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        takes_value = before.startswith("--") and "=" not in before and before not in ("--overwrite", "--multirun")
        is_override = OVERRIDE.match(word) and not takes_value and not _is_input_path(word)
        (overrides if is_override else ordinary).append(word)
    parser, commands = _parsers()
    if not ordinary or ordinary[0] not in commands:
        parser.parse_args(ordinary)  # prints the help or the error, and exits
    return vars(commands[ordinary[0]].parse_intermixed_args(ordinary[1:])) | {"command": ordinary[0]}, overrides


def _is_input_path(word: str) -> bool:
    """`a=b.png` is a path if it exists, but a folder that happens to be called `method=ccm` hides no setting."""
    is_fixed_key = word.partition("=")[0] in ("method", "device", "seed", "svm.C", "tune") and "/" not in word
    return not is_fixed_key and os.path.lexists(word)


def console() -> int:
    """The program `ccm-gpu`."""
    parse(sys.argv[1:])  # --help and usage errors end here, before torch takes its second or two
    # torch's million objects live as long as the process. Scanning them for garbage would cost half a second.
    gc.disable()
    try:
        import_module("ccm_gpu.cli.launch")
    except KeyboardInterrupt:
        return INTERRUPTED
    gc.freeze()
    gc.enable()
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")  # in any locale
    return main(sys.argv[1:])


def main(words: Sequence[str]) -> int:
    arguments, overrides = parse(words)
    try:
        import torch

        from ccm_gpu.cli.launch import launch
        from ccm_gpu.data.faults import is_lack_of_host_memory

        launch(arguments, overrides)
        sys.stdout.flush()
    except UserError as error:
        print(f"ccm-gpu: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        where = error.filename or arguments.get("out") or "output"
        print(f"ccm-gpu: {where}: {error.strerror or error}; check the free space and permissions", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            print("ccm-gpu: the GPU is out of memory; stop other jobs on it, or use device=cpu", file=sys.stderr)
        elif is_lack_of_host_memory(error):
            print("ccm-gpu: out of memory; stop other jobs, or use fewer threads (OMP_NUM_THREADS)", file=sys.stderr)
        else:
            raise
        return 1
    except KeyboardInterrupt:
        print("ccm-gpu: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
