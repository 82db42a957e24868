"""Detecting another patient's image after it was re-encoded, resized, cropped or mirrored.

Only the embryo's interior is compared, since zonae and wells look alike.
"""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
import numpy.typing as npt
import sqlalchemy as sa

from ivfkit.clinic.db.schema import cycles, embryos, patients, proposals, sketches, uploads
from ivfkit.clinic.errors import WrongPatient
from ivfkit.clinic.store import Transaction

Texture = npt.NDArray[np.float32]

HASH_BYTES = 32
_CROP_PX, _INTERIOR_PX = 160, 96  # the embryo spans 128 px of the 160
_MAX_HAMMING_DISTANCE, _MAX_CANDIDATES = 80, 3
_MIN_CORRELATION = 0.85


def _extract_texture(jpeg: bytes, fine: float, coarse: float) -> Texture:
    grey = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert grey is not None
    small = cv2.resize(grey, (_CROP_PX, _CROP_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    sharp, soft = (cv2.GaussianBlur(small, (0, 0), sigma) for sigma in (fine, coarse))
    return np.asarray(sharp - soft, np.float32)


def _crop_center(texture: Texture, side: int) -> Texture:
    margin = (_CROP_PX - side) // 2
    return np.ascontiguousarray(texture[margin:-margin, margin:-margin])


def _iter_orientations(texture: Texture) -> Iterator[Texture]:
    for mirrored in (texture, texture.T):
        yield from (np.ascontiguousarray(np.rot90(mirrored, quarters)) for quarters in range(4))


def _compute_hashes(jpeg: bytes) -> npt.NDArray[np.uint8]:
    coarse = cv2.resize(
        _crop_center(_extract_texture(jpeg, 2, 6), _INTERIOR_PX),
        (16, 16),
        interpolation=cv2.INTER_AREA,
    )
    orientations = _iter_orientations(np.asarray(coarse, np.float32))
    return np.array(
        [np.packbits(orientation > np.median(orientation)) for orientation in orientations]
    )


def compute_perceptual_hash(jpeg: bytes) -> str:
    """Return a 256-bit hash of `jpeg` in hexadecimal. Changing it needs a migration."""
    return bytes(_compute_hashes(jpeg)[0]).hex()


def find_nearest_hashes(jpeg: bytes, sketches: bytes) -> list[tuple[int, int]]:
    """Return (index, orientation) of the hashes nearest to `jpeg` by Hamming distance."""
    stored = np.frombuffer(sketches, np.uint64).reshape(-1, HASH_BYTES // 8)
    distances = np.array(
        [
            np.bitwise_count(stored ^ own_value).sum(1)
            for own_value in _compute_hashes(jpeg).view(np.uint64)
        ]
    )
    min_distances = distances.min(0)
    candidates = np.flatnonzero(min_distances <= _MAX_HAMMING_DISTANCE)
    best = candidates[np.argsort(min_distances[candidates], kind="stable")[:_MAX_CANDIDATES]]
    return [(int(index), int(distances[:, index].argmin())) for index in best]


def compute_correlation(jpeg: bytes, other: bytes, orientation: int) -> float:
    """Return the maximum normalized cross-correlation of fine texture over shift and scale."""
    texture = list(_iter_orientations(_extract_texture(jpeg, 1, 3)))[orientation]
    other_texture = _extract_texture(other, 1, 3)
    template = _crop_center(texture, 72)
    scaled = (cv2.resize(template, (side, side)) for side in range(66, 79))
    return max(
        float(cv2.matchTemplate(other_texture, s, cv2.TM_CCOEFF_NORMED).max()) for s in scaled
    )


def is_same_image(jpeg: bytes, other: bytes, orientation: int) -> bool:
    return compute_correlation(jpeg, other, orientation) >= _MIN_CORRELATION


MAX_SEARCHED_HASHES = 50_000


def reject_duplicate_images(tx: Transaction, cycle_id: int, crops: Mapping[str, bytes]) -> None:
    """Raise `WrongPatient` if one of `crops`, {label: JPEG}, matches another patient's."""
    own_value = tx.get_row(cycles, cycle_id)["patient_id"]
    query = sa.select(proposals.c.id).join_from(proposals, uploads)
    same_patient = query.join_from(uploads, cycles).where(cycles.c.patient_id == own_value)
    withdrawn = query.where(uploads.c.withdrawn)
    others = sa.select(sketches.c.proposal_id, sketches.c.bits).where(
        sketches.c.proposal_id.not_in(same_patient.union(withdrawn))
    )
    stored = tx.connection.execute(
        others.order_by(sketches.c.id.desc()).limit(MAX_SEARCHED_HASHES)
    ).all()
    hashes = bytes.fromhex("".join([row[1] for row in stored]))
    for label, jpeg in crops.items():
        for index, orientation in find_nearest_hashes(jpeg, hashes):
            other = tx.get_row(proposals, stored[index][0])
            if is_same_image(jpeg, tx.blobs.get_path(other["plain"]).read_bytes(), orientation):
                embryo = tx.get_row(embryos, other["embryo_id"])
                patient = tx.get_row(patients, tx.get_row(cycles, embryo["cycle_id"])["patient_id"])
                raise WrongPatient(
                    f"{label} is a copy of the picture of embryo {embryo['embryo']} on another "
                    f"patient's record (number {patient['patient']}), so nothing was proposed. "
                    "Check whose it is, and withdraw the upload that is wrong.",
                    patient["id"],
                )
