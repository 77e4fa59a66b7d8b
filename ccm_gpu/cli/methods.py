"""Methods by name. Hydra composes the YAML files of configs/ over the defaults in the settings dataclasses."""

import re
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ccm_gpu.classifier.method import Method
from ccm_gpu.errors import require, require_choice
from ccm_gpu.features import CUES
from ccm_gpu.workflows.job import RunSettings

if TYPE_CHECKING:
    from ccm_gpu.classifier.estimator import ImageClassifier

CONFIGS = "pkg://ccm_gpu.configs"


def _defaults(settings: Any) -> dict[str, Any]:
    """A dataclass's fields as a dict, since Hydra lets no cue's section be added to a dataclass."""
    own = (field for field in fields(settings) if field.name != "cues")
    return {field.name: field.default_factory() if callable(field.default_factory) else field.default for field in own}


RUN_KEYS, METHOD_KEYS = _defaults(RunSettings), _defaults(Method)

_store = ConfigStore.instance()
_store.store("ccm_gpu_run", RUN_KEYS | {"seed": METHOD_KEYS["seed"]})
_store.store("ccm_gpu_method", METHOD_KEYS)
for _name, _cue in CUES.items():
    _store.store(_name, _cue, group="ccm_gpu_cue", package=_name)


def config_names(group: str) -> list[str]:
    folder = files("ccm_gpu.configs") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml"))


def root_key(override: str) -> str:
    return re.split(r"[.=/@]", override.lstrip("+~"), maxsplit=1)[0]


def plain_config(config: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    resolved = cast(dict[str, Any], OmegaConf.to_container(own, resolve=True))
    defaults: dict[str, Any] = RUN_KEYS | METHOD_KEYS | CUES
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
    for key in METHOD_KEYS | RUN_KEYS if resolved.keys() & CUES else RUN_KEYS:
        require(key in resolved, f"~{key}: only a cue can be left out")
    return resolved


def first_of_sweep(overrides: Sequence[str]) -> list[str]:
    """The overrides of a sweep's first job, without those that are meant for Hydra itself."""
    parser = OverridesParser.create(ConfigLoaderImpl(create_config_search_path(CONFIGS)))
    return [
        f"{one.get_key_element()}={next(one.sweep_string_iterator())}"
        if one.is_sweep_override()
        else str(one.input_line)
        for one in parser.parse_overrides([word for word in overrides if root_key(word) != "hydra"])
    ]


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    """The config of a training command. Hydra's public `compose` would clash with a caller's own Hydra app."""
    loader = ConfigLoaderImpl(create_config_search_path(CONFIGS))
    return plain_config(loader.load_configuration("train", list(overrides), RunMode.RUN, from_shell=False))


def make_classifier(method: str | None = None, device: str = "auto", **params: Any) -> "ImageClassifier":
    """A scikit-learn classifier of images.

    Args:
        method: a name such as "ccm" or "fusion", or an experiment's; by default, the command line's default.
        params: config keys, with `__` for the dot.

    >>> make_classifier("ccm", tune=False, ccm__n_points=600).get_params()["ccm__n_points"]
    600
    """
    from ccm_gpu.classifier.estimator import ImageClassifier

    overrides = []
    if method is not None:
        require_choice("method", method, config_names("method") + config_names("experiment"))
        overrides = [f"{'method' if method in config_names('method') else 'experiment'}={method}"]
    return ImageClassifier(Method.from_config(compose(overrides)), device).set_params(**params)
