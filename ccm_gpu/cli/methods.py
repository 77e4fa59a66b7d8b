"""Methods by name. Hydra composes the YAML files of configs/ over the defaults in the settings dataclasses."""

import re
import threading
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from omegaconf import DictConfig, OmegaConf

from ccm_gpu.classifier.method import Method
from ccm_gpu.errors import require, require_choice
from ccm_gpu.features.registry import added_cues, known_cues
from ccm_gpu.workflows.job import RunSettings

if TYPE_CHECKING:
    from ccm_gpu.classifier.estimator import ImageClassifier

CONFIGS, HYDRA_VERSION = "ccm_gpu.configs", "1.3"

_composing = threading.Lock()


def _defaults(settings: Any) -> dict[str, Any]:
    """A dataclass's fields as a dict, since Hydra lets no cue's section be added to a dataclass."""
    own = (field for field in fields(settings) if field.name != "cues")
    return {field.name: field.default_factory() if callable(field.default_factory) else field.default for field in own}


RUN_KEYS, METHOD_KEYS = _defaults(RunSettings), _defaults(Method)
GROUPS = ("method", "experiment", "cue", "replay", "hydra")


def _store_configs() -> None:
    """Give Hydra the defaults, and each cue as a config. An added cue is also a method of its own."""
    store = ConfigStore.instance()
    store.store("ccm_gpu_run", RUN_KEYS | {"seed": METHOD_KEYS["seed"]})
    store.store("ccm_gpu_method", METHOD_KEYS)
    for name, cue in known_cues().items():
        store.store(name, cue, group="cue", package=name)
    taken = {*RUN_KEYS, *METHOD_KEYS, *config_names("method"), *config_names("experiment"), *GROUPS}
    for name in added_cues():
        require(name not in taken, f"the cue name {name} is taken by a setting or a method: choose another")
        store.store(name, {"defaults": [f"/cue/{name}", "_self_"], "name": name}, group="method", package="_global_")


def config_names(group: str) -> list[str]:
    folder = files(CONFIGS) / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml"))


def root_key(override: str) -> str:
    return re.split(r"[.=/@]", override.lstrip("+~"), maxsplit=1)[0]


def values_by_key(overrides: Sequence[str]) -> dict[str, str]:
    """The value that the overrides give each key, as it was typed.

    >>> values_by_key(["seed=1", "+cue=layout", "seed=2"])
    {'seed': '2', 'cue': 'layout'}
    """
    return {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}


def plain_config(config: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    resolved = cast(dict[str, Any], OmegaConf.to_container(own, resolve=True))
    defaults: dict[str, Any] = RUN_KEYS | METHOD_KEYS | known_cues()
    for key, value in resolved.items():
        require(key in defaults, f"{key} is no config key: see docs/configuration.md")
        if is_dataclass(defaults[key]):
            known = [field.name for field in fields(defaults[key])]
            require(
                isinstance(value, dict),
                f"{key}={value}: {key} is a section; set one of {key}.{f', {key}.'.join(known)}",
            )
            for name in value:
                require(name in known, f"{key}.{name} is no config key: see docs/configuration.md")
    for key in METHOD_KEYS | RUN_KEYS if resolved.keys() & known_cues().keys() else RUN_KEYS:
        require(key in resolved, f"~{key}: only a cue can be left out")
    return resolved


def compose(overrides: Sequence[str], config_name: str = "train") -> dict[str, Any]:
    """The config of a command. A Hydra app that calls this finds its own state as it left it."""
    with _composing:
        _store_configs()
        callers, version, job = GlobalHydra.instance().hydra, hydra.version.getbase(), JobRuntime().conf.copy()
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_module(CONFIGS, version_base=HYDRA_VERSION):
                return plain_config(hydra.compose(config_name, list(overrides)))
        finally:
            GlobalHydra.instance().hydra, JobRuntime().conf = callers, job
            hydra.version.VersionBase.instance().version_base = version


def make_classifier(
    method: str | None = None, device: str = "auto", cues: Sequence[str] = (), **params: Any
) -> "ImageClassifier":
    """A scikit-learn classifier of images.

    Args:
        method: a name such as "ccm" or "fusion", an experiment's, or an added cue's; by default, the command line's.
        cues: further cues to add to the method, by name.
        params: config keys, with `__` for the dot.

    >>> make_classifier("ccm", tune=False, ccm__n_points=600).get_params()["ccm__n_points"]
    600
    """
    from ccm_gpu.classifier.estimator import ImageClassifier

    overrides = []
    if method is not None:
        require_choice("method", method, [*config_names("method"), *added_cues(), *config_names("experiment")])
        overrides = [f"{'experiment' if method in config_names('experiment') else 'method'}={method}"]
    for name in cues:
        require_choice("cues", name, known_cues())
    overrides += [f"+cue=[{','.join(cues)}]"] * bool(cues)
    return ImageClassifier(Method.from_config(compose(overrides)), device).set_params(**params)
