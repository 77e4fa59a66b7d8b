"""Splitting a command line into ordinary arguments, such as paths and column names, and `key=value` for Hydra."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ccm_gpu.version import __version__

OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.@/]*=|~\w+$")  # key=value, or ~cue to leave a cue out
EPILOG = """settings, as key=value after any command (docs/configuration.md lists them all):
  method=fusion             or fusion_pretrained, pretrained, ccm, nctu1 to nctu5, nearest
  device=auto               or cpu, cuda, cuda:N
  seed=0                    of folds, samples and codebooks
  tune=true                 false skips the inner folds, and gives no confidence
  svm.C=10                  a fixed C, in place of the tuned one
  data.folds=5              of crossval and audit
  data.skip_unreadable=true go on without bad files
  review.target_error=0.02  mark the predictions that need a person's look"""

_DATA_HELP = "a folder of class folders, a table with the columns path and label, or an audit's RUN"
_PATHS: dict[str, tuple[str, dict[str, Any]]] = {
    "MODEL": ("model", {"metavar": "MODEL", "help": "a RUN folder, or its model.safetensors"}),
    "DATA": ("data", {"metavar": "DATA", "help": _DATA_HELP}),
    "IMAGE": ("inputs", {"metavar": "IMAGE", "nargs": 1}),
    "IMAGES": ("inputs", {"metavar": "IMAGE_OR_FOLDER", "nargs": "+"}),
    "RUNS": ("inputs", {"metavar": "RUN", "nargs": "+", "help": "the first is the baseline"}),
    "AUDIT": ("inputs", {"metavar": "RUN", "nargs": 1, "help": "the folder that audit wrote"}),
    "test": ("--test", {"metavar": "DATA", "help": "images to score the model on"}),
    "unlabelled": ("--unlabelled", {"metavar": "IMAGES", "help": "a folder or table of images from the place of use"}),
    "in": ("--in", {"dest": "data", "metavar": "DATA", "required": True, "help": _DATA_HELP}),
    "RUN": ("--out", {"metavar": "RUN", "required": True, "help": "the folder for the results"}),
    "RUN?": ("--out", {"metavar": "RUN", "help": "the folder for the results (default: runs/demo)"}),
    "CSV": ("--out", {"metavar": "FILE.csv", "required": True, "help": "gets a row for each change"}),
    "copies": ("--copies", {"metavar": "FOLDER", "help": "also write corrected copies of the DICOM files there"}),
    "CSV?": ("--out", {"metavar": "FILE.csv", "help": "default: standard output"}),
    "NPZ": ("--out", {"metavar": "FILE.npz", "required": True, "help": "gets the arrays paths and vectors"}),
    "PNG": ("--out", {"metavar": "FILE.png", "required": True}),
    "PNG?": ("--out", {"metavar": "FILE.png", "help": "also draw a contact sheet"}),
    "irma": ("--irma-table", {"metavar": "FILE", "help": "the IRMA code table, for the official hierarchical error"}),
}
_COMMANDS = {
    "demo": ("RUN?", "train, test and audit on synthetic phantoms"),
    "train": ("DATA test unlabelled RUN irma", "train a model"),
    "crossval": ("DATA RUN irma", "measure a method's error by cross-validation"),
    "evaluate": ("MODEL DATA RUN irma", "score a model on labelled images"),
    "predict": ("MODEL IMAGES CSV?", "label images"),
    "audit": ("DATA RUN", "find an archive's wrong labels, copies, and images that do not belong"),
    "review": ("AUDIT", "look at an audit's images in a local web page, and correct their labels"),
    "export": ("AUDIT CSV copies", "write the changes that were confirmed in a review"),
    "compare": ("RUNS", "test whether runs on the same images differ in their errors"),
    "embed": ("MODEL IMAGES NPZ", "save a vector for each image"),
    "explain": ("MODEL IMAGE PNG", "draw what a prediction rests on"),
    "similar": ("MODEL IMAGE in PNG?", "list the labelled images most like one image"),
    "clear-cache": ("", "delete what cache.enabled=true has kept"),
}
WITHOUT_SETTINGS = ("review", "export", "compare", "clear-cache")


class _Once(argparse.Action):
    """Stores a value. Argparse's own action would let a second one silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag and getattr(namespace, self.dest) is not self.default:
            parser.error(f"{flag} is given twice")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **details: Any) -> None:
        super().__init__(**details, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def _add_arguments(command: argparse.ArgumentParser, name: str, needs_paths: bool) -> None:
    add, signature = command.add_argument, _COMMANDS[name][0].split()
    for flag, details in map(_PATHS.__getitem__, signature):
        optional = {"required": False} if flag.startswith("-") else {"nargs": "*" if "nargs" in details else "?"}
        add(flag, type=Path, **details | ({} if needs_paths else optional))
    if name == "review":
        add("--port", type=int, default=0, metavar="N", help="the port to listen on (default: any free one)")
    if name == "export" or name not in WITHOUT_SETTINGS:
        add("--overwrite", action="store_true", help="replace what --out holds")
    if name in WITHOUT_SETTINGS:
        return
    labels: dict[str, Any] = {"dest": "labels", "action": "append", "metavar": "NAME"}
    if "DATA" in signature or name == "similar":
        add("--label", **labels, help="the label's column or DICOM tag; A+B joins two; repeat it for several targets")
        add("--label-separator", metavar="TEXT", help="a cell holds a set of labels, with this between them")
        add("--path-column", metavar="NAME", help="the column of file paths")
        add("--patient", metavar="NAME", help="the column, or DICOM tag, of patient ids")
        add("--patient-pattern", metavar="REGEX", help="its first group in a path is the patient")
        add("--images", metavar="FOLDER", type=Path, help="where a table's files lie")
    if name == "explain":
        add("--label", **labels, help="the target to explain (default: the model's first)")
    if name == "similar":
        add("--top", type=int, default=10, help="how many images (default: %(default)s)")
    if name != "demo":
        add("--backbone", metavar="ID_OR_FOLDER", help="the network of a pretrained method")
    if name in ("train", "crossval"):
        add("-m", "--multirun", action="store_true", help="sweep over key=a,b,c")
    add("--config", metavar="FILE", type=Path, help="take the settings of an earlier RUN's config.yaml")
    add("--cfg", choices=["job"], help="print the settings, and do nothing else")


def parse(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The ordinary arguments, and the Hydra overrides."""
    ordinary: list[str] = []
    overrides: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        takes_value = before.startswith("--") and "=" not in before and before not in ("--overwrite", "--multirun")
        is_override = OVERRIDE.match(word) and not takes_value and not _is_input_path(word)
        (overrides if is_override else ordinary).append(word)
    only_prints = any(word.partition("=")[0] == "--cfg" for word in ordinary)
    ordinary = ["train", *ordinary] if only_prints and ordinary[0].startswith("-") else ordinary

    parser = _Parser(prog="ccm-gpu", description="Learn to label radiographs, and find wrong labels.", epilog=EPILOG)
    parser.add_argument("--version", action="version", version=f"ccm-gpu {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, purpose) in _COMMANDS.items():
        epilog = None if name in WITHOUT_SETTINGS else EPILOG
        command = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)
        _add_arguments(command, name, needs_paths=not only_prints)
    if not ordinary or ordinary[0] not in _COMMANDS:
        parser.parse_args(ordinary)  # prints the help, the version or the error, and exits
    parsed = vars(commands.choices[ordinary[0]].parse_intermixed_args(ordinary[1:]))
    labels = tuple(parsed.get("labels") or ())
    return parsed | {"command": ordinary[0], "labels": labels, "words": ["ccm-gpu", *words]}, overrides


def _is_input_path(word: str) -> bool:
    """`a=b.png` is a path if it exists, but a folder that happens to be called `method=ccm` hides no setting."""
    is_fixed_key = word.partition("=")[0] in ("method", "device", "seed", "svm.C", "tune") and "/" not in word
    return not is_fixed_key and os.path.lexists(word)
