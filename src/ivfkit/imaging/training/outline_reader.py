"""Readers for embryo outlines in LabelMe files or mask images."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import cv2
import msgspec
import numpy as np
from PIL import Image

from ivfkit.domain.columns import name_key
from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.io.files import decode_text
from ivfkit.io.images import DECODING_ERRORS, MAX_BYTES, Photograph, check_pixel_count

# Structures, outermost first, with their synonyms.
STRUCTURES = {
    "embryo": "zonaouter outerzona",
    "zona": "zp zonapellucida",
    "zona_inner": "innerzona",
    "body": "cellmass",
    "cells": "cell blastomere blastomeres",
    "te": "trophectoderm",
    "cavity": "blastocoel blastocoele lumen",
    "icm": "innercellmass",
    "hernia": "",
    "fragment": "fragments fragmentation",
    "nucleus": "pronucleus pronuclei pn",
}
IGNORED = "ignore"
MAX_JSON_BYTES = 32 << 20  # LabelMe files embed the image
MAX_SHAPES = 1_000
MAX_POINTS = 100_000
MASK_VALUES = {1: "zona", 3: "te", 4: "cavity", 5: "icm", 6: "hernia", 7: "fragment", 8: "nucleus"}

_STRUCTURE_BY_KEY = {
    name_key(n): structure
    for structure, synonyms in STRUCTURES.items()
    for n in (structure, *synonyms.split())
}
_MASK_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")
_Coordinate = Annotated[float, msgspec.Meta(ge=-1e5, le=1e5)]


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[_Coordinate, _Coordinate]]
    shape_type: str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: int | None = None
    image_height: int | None = None


def parse_structure_names(text: str | Mapping[str, str] | None) -> dict[str, str]:
    """Return structures by label key: the defaults, updated by `text` such as `ZP=zona,255=icm`."""
    pairs = text or {}
    if isinstance(pairs, str):
        pairs = dict(pair.partition("=")[::2] for pair in pairs.split(","))
    defaults = _STRUCTURE_BY_KEY | {IGNORED: IGNORED, "2": IGNORED}
    defaults |= {str(value): structure for value, structure in MASK_VALUES.items()}
    if unknown := [v for v in pairs.values() if name_key(v) not in (*_STRUCTURE_BY_KEY, IGNORED)]:
        raise InputError(
            f'--names takes pairs like ZP=zona, and "{unknown[0]}" is not one of '
            f"{', '.join(STRUCTURES)}, {IGNORED}."
        )
    return defaults | {name_key(str(key)): defaults[name_key(name)] for key, name in pairs.items()}


def find_outline_files(
    images: list[Path], root: Path, masks: Path | None
) -> dict[Path, list[Path]]:
    """Return each image's outline files, named by its stem and an optional structure or `_mask`."""
    if masks is None:
        return {i: [i.with_suffix(".json")] for i in images if i.with_suffix(".json").is_file()}
    if not masks.is_dir() or root.resolve().is_relative_to(masks.resolve()):
        raise InputError(f"--masks must be a folder of masks alone, and {masks} is not.")
    by_stem: defaultdict[str, list[Path]] = defaultdict(list)
    for image in images:
        if not image.resolve().is_relative_to(masks.resolve()):
            by_stem[image.stem.casefold()].append(image)
    suffix_pattern = re.compile(rf"([ _-]({'|'.join(_STRUCTURE_BY_KEY)}))?([ _-]mask)?$")
    files_by_image: defaultdict[Path, list[Path]] = defaultdict(list)
    for file in sorted(masks.rglob("[!.]*")):
        if file.suffix.lower() in (*_MASK_SUFFIXES, ".json"):
            stem = file.stem.casefold()
            matches = by_stem.get(stem) or by_stem.get(suffix_pattern.sub("", stem), [])
            if len(matches) > 1:
                matches = [match for match in matches if match.parent.name == file.parent.name]
            if len(matches) != 1:
                raise InputError(f"{file} is not named after just one image in {root}. Rename it.")
            files_by_image[matches[0]].append(file)
    return files_by_image


def read_outlines(
    files: list[Path], image: Path, photograph: Photograph, names: Mapping[str, str]
) -> dict[str, FloatArray]:
    """Return a boolean mask over `photograph.grey` for each structure, outermost first."""
    masks: dict[str, FloatArray] = {}
    for file in files:
        try:
            is_json = file.suffix.lower() == ".json"
            if file.stat().st_size > (limit := MAX_JSON_BYTES if is_json else MAX_BYTES):
                raise InputError(f"It is past the limit of {limit >> 20} MB.")
            for label, mask in (
                _iter_labelme_masks(file, photograph)
                if is_json
                else _iter_image_masks(file, image, photograph, names)
            ):
                key = name_key(label)
                structure = names.get(key) or (
                    None if key.isdigit() else names.get(key.rstrip("0123456789"))
                )
                if structure is None:
                    raise InputError(
                        f'It is not known what "{label}" marks. Say so with --names, as in '
                        f'"{label}=icm" or "{label}={IGNORED}".'
                    )
                masks[structure] = masks.get(structure, False) | mask
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from error
        except (*DECODING_ERRORS, RecursionError) as error:
            raise InputError(
                f"{file.name}: It is damaged, or not a mask or LabelMe file."
            ) from error
    for ring, filled in (("zona", "embryo"), ("te", "body")):  # a polygon cannot represent a ring
        if ring in masks and _is_solid(masks[ring]) and filled not in masks:
            masks[filled] = masks.pop(ring)
    return {name: masks[name] for name in STRUCTURES if name in masks and masks[name].any()}


def _is_solid(mask: FloatArray) -> bool:
    points = cv2.findNonZero(mask.astype(np.uint8))
    return points is not None and len(points) > 0.9 * cv2.contourArea(cv2.convexHull(points))


def _check_size(width: int, height: int, photograph: Photograph) -> None:
    rows, columns = (round(side * photograph.scale) for side in photograph.grey.shape)
    if max(abs(width - columns), abs(height - rows)) > 2 * photograph.scale:
        raise InputError(f"It is for {width}×{height} pixels, and its image has {columns}×{rows}.")


def _iter_labelme_masks(file: Path, photograph: Photograph) -> Iterator[tuple[str, FloatArray]]:
    text = decode_text(file.read_bytes())
    document = msgspec.json.decode(text, type=_LabelMe, strict=False)
    if (
        len(document.shapes) > MAX_SHAPES
        or sum(len(s.points) for s in document.shapes) > MAX_POINTS
    ):
        raise InputError(f"It is past the limit of {MAX_SHAPES:,} shapes or {MAX_POINTS:,} points.")
    if document.image_width and document.image_height:
        _check_size(document.image_width, document.image_height, photograph)
    for shape in document.shapes:
        mask, kind = np.zeros(photograph.grey.shape, np.uint8), shape.shape_type or "polygon"
        points = np.round((np.reshape(shape.points, (-1, 2)) / photograph.scale - 0.5) * 16)
        if kind == "circle" and len(points) == 2:
            radius = round(float(np.linalg.norm(points[1] - points[0])))
            cv2.circle(mask, points[0].astype(int).tolist(), radius, 1, cv2.FILLED, shift=4)
        elif kind in ("polygon", "linestrip") and len(points) > 2:
            cv2.fillPoly(mask, [points.astype(np.int32)], 1, shift=4)
        elif kind not in ("point", "points", "line"):  # these have no area
            raise InputError(f'Its {kind} "{shape.label}" is no outline. Draw a polygon or circle.')
        if mask.any():
            yield shape.label, mask > 0


def _iter_image_masks(
    file: Path, image: Path, photograph: Photograph, names: Mapping[str, str]
) -> Iterator[tuple[str, FloatArray]]:
    """Yield one mask if the file or directory name gives a structure, else one for each value."""
    with Image.open(file, formats=("PNG", "BMP", "TIFF")) as opened:
        check_pixel_count(*opened.size)
        _check_size(*opened.size, photograph)
        values = np.asarray(opened.resize(photograph.grey.shape[::-1], Image.Resampling.NEAREST))
    colours = values.reshape(*photograph.grey.shape, -1)[..., : 3 if values.shape[-1] > 2 else 1]
    words = re.split(r"[ _-]", f"{file.stem[len(image.stem) :]} {file.parent.name}")
    keys = (name_key(word) for word in (file.parent.name, *words) if word and not word.isdigit())
    if structure_key := next((key for key in keys if key in names), None):
        yield structure_key, colours.max(axis=-1) > colours.max() / 2
    elif (colours != colours[..., :1]).any():
        raise InputError("It is in colour. Save a grey or palette mask, or one for each structure.")
    else:
        for value in np.unique(colours[colours > 0]):
            yield str(int(value)), colours[..., 0] == value
