"""`--config`: the settings of an earlier run, as a config that the command line's own overrides are applied over."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore

from ccm_gpu.cli.methods import METHOD_KEYS, RUN_KEYS
from ccm_gpu.data.faults import Damaged, reading
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.registry import known_cues


def replayed(file: Path, given_keys: Collection[str], has_model: bool) -> list[str]:
    """Give Hydra the file's settings, and return the override that selects them."""
    with reading(file, "holds no settings; name the config.yaml of a RUN"):
        try:
            settings = yaml.safe_load(file.read_text(encoding="utf-8-sig"))
        except yaml.MarkedYAMLError as error:
            where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise UserError(f"is no YAML{where}; mend that, or name the config.yaml of a RUN") from error
        except yaml.YAMLError as error:
            raise Damaged from error
        if not isinstance(settings, dict):
            raise Damaged
        for key in settings:
            is_known = key in RUN_KEYS | METHOD_KEYS | known_cues()
            require(is_known, f"{key} is no config key, nor an installed cue; correct it, or install its package")
    cues = [name for name in settings if name in known_cues()]
    defaults: list[Any] = ["_self_"]
    if has_model:  # its own settings are fixed
        settings = {key: value for key, value in settings.items() if key in (*RUN_KEYS, "seed")}
    elif "method" in given_keys or "experiment" in given_keys:
        settings = {
            key: value for key, value in settings.items() if not cues or key not in ("name", "svm", "undo_poses", *cues)
        }
    elif cues:
        defaults = [*(f"/cue/{name}" for name in cues), "_self_", {"override /method": None}]
    node = {"defaults": defaults, **_as_literals(settings)}
    ConfigStore.instance().store("file", node, group="replay", package="_global_")
    return ["+replay=file"]


def _as_literals(value: Any) -> Any:
    """Hydra would interpolate a `${` in a path."""
    if isinstance(value, dict):
        return {key: _as_literals(own) for key, own in value.items()}
    return value.replace("${", "\\${") if isinstance(value, str) else value
