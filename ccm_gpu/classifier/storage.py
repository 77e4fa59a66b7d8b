"""The model file: tensors and one JSON header in a safetensors file. docs/model-file.md describes it."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.migration import FORMAT_VERSION, Header, migrated
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.pose import POSE_DESCRIBERS, PoseFinder, View
from ccm_gpu.data.faults import Damaged, parsing, reading
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.cue import constants_of, with_constants
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.features.encoder import Encoder
from ccm_gpu.features.registry import known_cues
from ccm_gpu.learning.calibration import Calibration, link_for
from ccm_gpu.learning.familiarity import Neighbourhood
from ccm_gpu.learning.heads import Head, Scorer, Support, Term
from ccm_gpu.learning.labels import Count, Rule
from ccm_gpu.learning.target import Target
from ccm_gpu.ops.svm.intersection import PackedCounts
from ccm_gpu.runtime.atomic import replacing
from ccm_gpu.runtime.rows import Arrays
from ccm_gpu.svm.kernels import Kernel

TARGET_KEYS = ("name", "classes", "cost", "lowest_familiar", "separator", "synonyms")
MODEL_FILE = "model.safetensors"
LARGEST_HEADER = 10_000_000  # bytes


def model_file(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path


def save_model(model: Model, path: Path) -> None:
    cues = {name: cue.portable() for name, cue in model.method.cues.items()}
    header, tensors = flatten(replace(model, method=replace(model.method, cues=cues)))
    text = json.dumps(header)
    metadata = {"format_version": str(FORMAT_VERSION), "model": text, "checksum": _checksum(text, tensors)}
    with replacing(path) as partial_file:
        partial_file.write_bytes(safetensors.torch.save(tensors, metadata))  # a full disk is then a plain OSError


def load_model(path: Path, device: torch.device, backbone: str | None = None) -> Model:
    """`backbone` says where the pretrained weights are, if no longer where they were in training."""
    path = model_file(path)
    with _reading(path), parsing(), path.open("rb") as file:
        metadata = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), LARGEST_HEADER)))["__metadata__"]
        version = int(metadata["format_version"])
        require(version <= FORMAT_VERSION, f"has format {version}, from a newer ccm-gpu; upgrade to open it")
        file.seek(0)
        tensors = safetensors.torch.load(file.read())  # not mapped, or they would change or vanish with the file
        if _checksum(metadata["model"], tensors) != metadata["checksum"]:
            raise Damaged
        header, tensors = migrated(json.loads(metadata["model"]), tensors, version)
        for cue in header["cues"].keys() - known_cues().keys():
            raise UserError(f"uses the cue {cue}, which is not installed; install its package, or register it first")
        method = Method.from_config(header["method"])
    header["method"] = _with_network(method, backbone, is_used="pretrained" in header["cues"]).to_config()
    with _reading(path), parsing():
        return restore(header, tensors, device)


def _reading(path: Path) -> AbstractContextManager[None]:
    return reading(path, "is damaged or cut short, or is no ccm-gpu model; copy it again, or train anew")


def _with_network(method: Method, backbone: str | None, is_used: bool) -> Method:
    cue = method.with_backbone(backbone).cues.get("pretrained")
    if not isinstance(cue, PretrainedCue):
        return method
    if cue != method.cues["pretrained"]:  # a copy elsewhere has its own commits; the checksum still guards it
        cue = replace(cue, revision="")
    if cue.backbone and is_used:
        cue.load()
    return replace(method, cues=method.cues | {"pretrained": cue})


def _checksum(header: str, tensors: Arrays) -> str:
    names = sorted(tensors)
    shapes = json.dumps([[name, tensors[name].element_size(), *tensors[name].shape] for name in names])
    hasher = xxhash.xxh3_128((header + shapes).encode())
    for name in names:
        hasher.update(tensors[name].numpy().data)
    return hasher.hexdigest()


def flatten(model: Model) -> tuple[Header, Arrays]:
    """The model as plain values and CPU tensors."""
    tensors: Arrays = {}

    def put(prefix: str, arrays: Mapping[str, Tensor]) -> None:
        tensors.update({f"{prefix}/{name}": values.cpu().contiguous() for name, values in arrays.items()})

    supports: dict[object, int] = {}

    def put_scorer(prefix: str, scorer: Scorer) -> Header:
        heads = []
        put(prefix, {"bias": scorer.bias})
        for place, head in enumerate(scorer.heads):
            rows = head.support.prepared(head.term.part, head.term.kernel)
            support = supports.setdefault(head.support, len(supports))
            put(f"supports/{support}", rows._asdict() if isinstance(rows, PackedCounts) else {"vectors": rows})
            put(f"{prefix}/heads", {str(place): head.coefficients})
            heads.append(asdict(head.term) | {"scale": head.scale, "support": support})
        return {"heads": heads}

    header: Header = {"method": model.method.to_config(), "solver": model.solver, "cues": {}, "targets": []}
    for cue, encoder in model.encoders.items():
        header["cues"][cue] = constants_of([model.describers[cue], *encoder.stages])
        for number, state in enumerate(encoder.states):
            put(f"cues/{cue}/{number}", state)
    for number, target in enumerate(model.targets):
        put(f"targets/{number}", {"combinations": target.rule.combinations})
        if target.calibration:
            put(f"targets/{number}/link", target.calibration.link._asdict())
            put(f"targets/{number}/risk", {name: getattr(target.calibration, name) for name in Calibration._fields[1:]})
        plain = {key: getattr(target, key) for key in TARGET_KEYS} | {"n_labels": target.rule.n_labels}
        plain["unadapted"] = target.unadapted and put_scorer(f"targets/{number}/unadapted", target.unadapted)
        header["targets"].append(plain | put_scorer(f"targets/{number}", target.scorer))
    header |= {"n_landmarks": model.n_landmarks, "poses": None, "neighbourhood": None}
    if finder := model.pose_finder:
        views = {name: constants_of([model.describers[name]]) for name in finder.views}
        header["poses"] = {"constants": constants_of([finder]), "views": views}
        for name, view in finder.views.items():
            put(f"poses/{name}", view._asdict())
    if near := model.neighbourhood:
        header["neighbourhood"] = {"constants": constants_of([near])} | put_scorer("neighbourhood", near.projection)
        put("neighbourhood", {"references": near.references, "nearness": near.nearness})
    return header, tensors


def restore(header: Header, tensors: Arrays, device: torch.device) -> Model:
    def under(prefix: str, device: torch.device = device) -> Arrays:
        return {name.removeprefix(prefix): t.to(device) for name, t in tensors.items() if name.startswith(prefix)}

    @cache
    def support(number: int) -> Support:
        stored = under(f"supports/{number}/")
        return Support(stored["vectors"] if "vectors" in stored else _checked(PackedCounts(**stored)))

    def scorer(prefix: str, own: Header, nearest: bool = False) -> Scorer:
        heads, coefficients = [], under(f"{prefix}/heads/")
        for place, head in enumerate(own["heads"]):
            term = Term(head["cue"], head["part"], Kernel(**head["kernel"]), head["weight"])
            heads.append(Head(term, head["scale"], support(head["support"]), coefficients[str(place)]))
        return Scorer(heads, tensors[f"{prefix}/bias"].to(device), nearest)

    def target(prefix: str, own: Header) -> Target:
        rule, nearest = Rule(Count(own["n_labels"]), tensors[f"{prefix}/combinations"]), header["solver"] == "nearest"
        link, risk = (under(f"{prefix}/{part}/", torch.device("cpu")) for part in ("link", "risk"))
        return Target(
            rule=rule,
            scorer=scorer(prefix, own, nearest),
            unadapted=own["unadapted"] and scorer(f"{prefix}/unadapted", own["unadapted"], nearest),
            calibration=Calibration(link_for(rule)(**link), **risk) if link else None,
            **{key: own[key] for key in TARGET_KEYS},
        )

    method, describers, encoders = Method.from_config(header["method"]), {}, {}
    for name, constants in header["cues"].items():
        cue = method.cues[name]
        describers[name], *stages = with_constants([cue.describer(), *cue.stages()], constants)
        encoders[name] = Encoder(stages, [under(f"cues/{name}/{number}/") for number in range(len(stages))])
    targets = [target(f"targets/{number}", own) for number, own in enumerate(header["targets"])]
    finder, neighbourhood = None, None
    if poses := header["poses"]:
        finder = PoseFinder({name: View(**under(f"poses/{name}/")) for name in poses["views"]}, **poses["constants"])
        for name, constants in poses["views"].items():
            (describers[name],) = with_constants([POSE_DESCRIBERS[name]], constants)
    if near := header["neighbourhood"]:
        stored = (tensors[f"neighbourhood/{name}"] for name in ("references", "nearness"))
        neighbourhood = Neighbourhood(scorer("neighbourhood", near), *stored, **near["constants"])
    return Model(method, describers, encoders, targets, header["solver"], finder, header["n_landmarks"], neighbourhood)


def _checked(counts: PackedCounts) -> PackedCounts:
    """The fused kernels index with these numbers unchecked, so a file must not choose them freely."""
    starts, rows = counts.column_starts, counts.excess_rows
    sound = len(rows) == len(counts.excess) == starts[-1] and starts[0] == 0 and (starts.diff() >= 0).all()
    if not (sound and ((rows >= 0) & (rows < len(counts.low))).all() and counts.low.dtype == torch.uint8):
        raise Damaged
    return counts
