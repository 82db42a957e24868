"""Rendering of a blastocyst: trophectoderm, cavity, inner cell mass and hernia."""

import cv2
import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.domain.typing import FloatArray
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.specimen import EQUATOR, Specimen, compute_dome_height


def add_blastocyst(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add a blastocyst with `params` to `specimen`."""
    rng, inner = specimen.rng, 1 - params.zona
    radius = inner * params.fill
    body_centre = (inner - radius) * rng.random() * specimen.sample_direction()
    pole = specimen.sample_direction()
    body, lumen = _add_wall(specimen, params, body_centre, radius, pole)
    _add_far_wall(specimen, params, body_centre, radius, body)
    if rng.random() < 0.55:  # a thicker wall overlaps more of the cavity in focus
        overlay = rng.random() * np.clip(params.wall / 0.2, 0.4, 1) * body
        roughness = specimen.sample_roughness(rng.uniform(0.004, 0.016), (0.07, 0.16))
        granules = overlay * rng.uniform(0.2, 0.9)
        specimen.add_tissue(overlay * roughness, granules, EQUATOR + int(rng.choice([-1, 1])))
    tissue_depth = cv2.distanceTransform((body & ~lumen).astype(np.uint8), cv2.DIST_L2, 3)
    for _ in range(int(params.lopsided * 22)):
        centre = body_centre + pole * radius * 0.45 + complex(*rng.normal(0, 0.28, 2))
        specimen.add_ball(
            centre,
            rng.uniform(0.12, 0.28),
            depth=rng.normal(0, 0.3),
            density=rng.uniform(0.15, 0.5),
            granules=0.3,
            mask=np.minimum(tissue_depth / 4, 1),
            ellipticity=0.3,
        )
    if params.icm:
        _add_icm(specimen, params, body_centre, radius, pole, lumen)
    if params.hernia:
        _add_hernia(specimen, params)


def _add_wall(
    specimen: Specimen, params: EmbryoParameters, body_centre: complex, radius: float, pole: complex
) -> tuple[FloatArray, FloatArray]:
    """Add the trophectoderm in the focal plane, and return the body and lumen masks."""
    rng, count = specimen.rng, params.cells
    widths = np.exp(rng.normal(0, params.unevenness, count))
    edges = np.r_[0, np.cumsum(widths)] / widths.sum() * 2 * np.pi
    rotation = specimen.sample_direction()
    offset = (specimen.warped_plane - body_centre) / rotation
    cell_position = np.interp(np.angle(offset) % (2 * np.pi), edges, np.arange(count + 1))
    cell = np.minimum(cell_position.astype(np.intp), count - 1)
    lens = np.maximum(1 - (2 * (cell_position - cell) - 1) ** 2, 0).astype(np.float32)
    heights = params.wall * np.exp(rng.normal(0, 0.15 + params.unevenness / 2, count))
    junction_ratio = rng.uniform(0.15, 0.6)
    bulge = lens ** rng.uniform(0.4, 1.2, count).astype(np.float32)[cell]
    free_heights = heights * (1.25 - junction_ratio)
    bulge_height = np.minimum(free_heights, np.diff(edges) * radius * rng.uniform(0.2, 0.5))
    wall = params.wall * junction_ratio + bulge_height[cell] * bulge
    wall = wall + (free_heights - bulge_height).mean() * 0.6
    r = np.abs(offset)
    if params.fill == 1 and params.zona:  # the zona defines the outer boundary
        body = np.abs(specimen.plane) < radius
    else:
        body = r < radius * (1 - rng.uniform(0.01, 0.05) * (1 - bulge))
        body &= np.abs(specimen.plane) < 1 - params.zona
    lumen = body & (r < np.maximum(radius - wall, 0.22))
    if params.lopsided:
        mass_offset = pole * radius * (1.9 - 1.15 * params.lopsided)
        mass_distance = np.abs(specimen.warped_plane - body_centre - mass_offset)
        reduced_lumen = lumen & (mass_distance + 0.05 * specimen.sample_noise(0.3) > radius)
        lumen = reduced_lumen if reduced_lumen.sum() > 0.07 * body.sum() else lumen
    specimen.regions[body] = Region.CELLS
    specimen.regions[lumen] = Region.CAVITY
    tissue = body & ~lumen
    # Only a slab around the focal plane is in focus; the rest of the shell is blurred.
    roundness = rng.uniform(0.2, 0.6)
    slab = compute_dome_height(body, roundness * 0.6)
    cavity_height = compute_dome_height(lumen, roundness)
    slab -= slab.max() * cavity_height / max(cavity_height.max(), 1) * rng.uniform(0.6, 1)
    borders = tissue * np.minimum(lens * 5, 1) ** 0.5 * specimen.radius * rng.uniform(0.005, 0.05)
    defocus_weight = np.clip(rng.uniform(-0.3, 0.4) + 0.35 * specimen.sample_noise(0.7), 0, 1)
    granules = tissue * rng.uniform(0.7, 1.5, count)[cell]
    specimen.add_tissue((slab + borders) * (1 - defocus_weight), granules * (1 - defocus_weight))
    specimen.add_tissue((slab + borders) * defocus_weight, granules * defocus_weight, EQUATOR + 1)
    shell = compute_dome_height(body) - compute_dome_height(lumen)
    specimen.add_tissue(shell * 0.35, body * rng.uniform(0, 0.4), 0)
    for angle, height in zip((edges[1:] + edges[:-1]) / 2, heights, strict=True):
        cell_offset = rotation * np.exp(1j * angle) * (radius - height * 0.6)
        specimen.te_cells.append(body_centre + cell_offset)
    return body, lumen


def _add_far_wall(
    specimen: Specimen,
    params: EmbryoParameters,
    body_centre: complex,
    radius: float,
    body: FloatArray,
) -> None:
    """Add the defocused trophectoderm cells above and below the focal plane."""
    rng = specimen.rng
    count = int(np.clip(params.cells**2 / 3.5, 8, 70))
    strength, size = rng.uniform(0.15, 0.7), radius * 1.9 / np.sqrt(count)
    for index in range(count):  # a golden-angle spiral covers a sphere evenly
        depth = 1 - 2 * (index + 0.5) / count
        if abs(depth) > 0.25:
            centre = np.sqrt(1 - depth**2) * np.exp(1j * (2.4 * index + rng.normal(0, 0.2)))
            specimen.add_ball(
                body_centre + centre * radius * 0.88,
                min(size * rng.uniform(0.6, 1.15), 0.36),
                depth=depth * rng.uniform(0.6, 1),
                density=strength * rng.uniform(0.4, 1.3),
                granules=0.5,
                mask=body,
                ellipticity=0.3,
            )
    for _ in range(rng.poisson(0.7)):  # distractors that resemble the inner cell mass
        centre = body_centre + radius * rng.uniform(0.2, 0.8) * specimen.sample_direction()
        specimen.add_ball(centre, rng.uniform(0.03, 0.11), depth=rng.normal(0, 0.3), mask=body)


def _add_icm(
    specimen: Specimen,
    params: EmbryoParameters,
    body_centre: complex,
    radius: float,
    pole: complex,
    lumen: FloatArray,
) -> None:
    rng = specimen.rng
    size = params.icm * params.fill
    on_wall = rng.random() < 0.65
    max_offset = radius - params.wall - size * 0.55 - params.lopsided * radius * 0.6
    centre = body_centre + pole * max_offset * (1 if on_wall else rng.uniform(0, 0.9))
    stretch = rng.uniform(1, 1.5 if on_wall else 1.25)
    depth = rng.normal(0, 0.12 if on_wall else 0.25)
    local = (specimen.warped_plane - centre) / pole
    core_distance = np.hypot(local.real * stretch, local.imag / stretch) / size
    icm_mask = core_distance < 0.9 - 0.45 * params.icm_scatter
    cells = []
    for _ in range(rng.integers(7, 18)):
        distance = size * (0.65 + 0.4 * params.icm_scatter) * rng.random() ** 0.4
        offset = distance * specimen.sample_direction()
        cell_centre = centre + pole * complex(offset.real / stretch, offset.imag * stretch)
        cells.append((cell_centre, rng.uniform(0.06, 0.11) + 0.08 * size))
        icm_mask |= np.abs(specimen.warped_plane - cell_centre) < cells[-1][1]
    icm_mask &= lumen
    if not icm_mask.any():
        return
    specimen.regions[icm_mask] = Region.ICM
    layer = EQUATOR + int(np.clip(round(depth / 0.35), -1, 1))
    roughness = specimen.radius * rng.uniform(0.002, 0.014) * specimen.sample_noise(0.09) * icm_mask
    height = compute_dome_height(icm_mask) * rng.uniform(0.4, 1) + roughness
    specimen.add_tissue(height, icm_mask * rng.uniform(0.8, 1.9), layer)
    specimen.pigment += height / specimen.radius * rng.uniform(0.5, 3)
    density = rng.uniform(0.1, 0.35) + 0.45 * params.icm_scatter
    for cell_centre, cell_radius in cells:
        cell_depth = depth + rng.normal(0, 0.15)
        specimen.add_ball(
            cell_centre, cell_radius, depth=cell_depth, density=density, granules=0.2, mask=icm_mask
        )


def _add_hernia(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add cells herniating through the zona; a large hernia has its own cavity."""
    rng, size, direction = specimen.rng, params.hernia, specimen.sample_direction()
    centre = direction * (1 + size * rng.uniform(0.45, 0.8))
    lobe = np.abs(specimen.warped_plane - centre) < size * 0.85
    neck_radius = max(params.zona * 0.7, size / 3)
    lobe |= np.abs(specimen.warped_plane - direction * (1 - params.zona / 2)) < neck_radius
    cells = [centre + size * 0.68 * specimen.sample_direction() for _ in range(int(3 + size * 22))]
    cell_size = min(size * 0.45, 0.16)
    for cell_centre in cells:
        lobe |= np.abs(specimen.warped_plane - cell_centre) < cell_size
    lobe &= specimen.regions <= Region.ZONA
    if not lobe.any():
        return
    specimen.regions[lobe] = Region.HERNIA
    cavity = lobe & (np.abs(specimen.warped_plane - centre) < size * 0.85 - rng.uniform(0.07, 0.2))
    shell = compute_dome_height(lobe) - compute_dome_height(cavity)
    specimen.add_tissue(shell * 0.7, (lobe & ~cavity) * 1.0)
    for cell_centre in cells:
        depth = rng.normal(0, 0.3)
        specimen.add_ball(cell_centre, cell_size, depth=depth, density=0.5, granules=0.3, mask=lobe)
