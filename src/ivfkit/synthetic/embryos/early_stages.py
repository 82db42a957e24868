"""Rendering of the zona, and of the zygote, cleavage and morula stages."""

import cv2
import numpy as np

from ivfkit.domain.embryo import Disc, Region, Stage
from ivfkit.synthetic.embryos.packing import pack_cells, sample_cell_volumes
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.specimen import EQUATOR, Specimen, compute_dome_height

_MAX_SCATTERED_FRAGMENTS = 9  # further fragments form one cluster


def add_zona(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add the zona to `specimen`, with random edge sharpness, sperm and corona cells."""
    rng = specimen.rng
    inner = 1 - params.zona
    r = np.abs(specimen.plane)
    shift = rng.uniform(0, 0.25) * params.zona * specimen.sample_direction()
    outside = np.abs(specimen.plane - shift)
    specimen.regions[outside < 1] = Region.ZONA
    specimen.regions[r < inner] = Region.PERIVITELLINE
    raggedness = rng.random() ** 0.7
    outside = outside + raggedness * params.zona * 0.07 * specimen.sample_noise(0.04)
    shell = np.sqrt(np.maximum(1 - outside**2, 0))
    shell = cv2.GaussianBlur(shell, (0, 0), 0.3 + raggedness * params.zona * specimen.radius * 0.22)
    shell -= np.sqrt(np.maximum(inner**2 - r**2, 0))
    density = np.exp(rng.uniform(np.log(0.05), np.log(0.35))) * (1.5 - raggedness)
    band = (outside < 1) & (r > inner)
    zona_depth = np.clip((r - inner) / params.zona, 0, 1)
    granules = band * (0.4 + zona_depth**2) * rng.uniform(0.06, 0.33)
    specimen.thickness[EQUATOR] += density * specimen.radius * shell
    specimen.granules[EQUATOR] += granules
    specimen.pigment += band * rng.uniform(-0.12, 0.12)
    for _ in range(int(rng.exponential(5))):
        centre = specimen.sample_direction() * rng.uniform(inner + params.zona / 2, 1.08)
        specimen.add_ball(centre, rng.uniform(0.01, 0.03), depth=rng.normal(0, 0.3))


def add_fragments(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add `params.fragments` fragments, and two polar bodies below nine cells."""
    rng, inner = specimen.rng, 1 - params.zona
    mask = np.abs(specimen.plane) < inner
    pole = specimen.sample_direction()
    cluster_centre, spread = pole * inner * rng.uniform(0.45, 0.85), rng.uniform(0.07, 0.17)
    if specimen.fragment_cluster:
        cluster_centre = specimen.fragment_cluster.centre
        spread = specimen.fragment_cluster.radius * rng.uniform(0.35, 0.6)
    membrane, size_spread = rng.uniform(0, 0.035), rng.uniform(0.05, 0.13)
    for index in range(params.fragments + 2 * (params.cells < 9)):  # includes the polar bodies
        radius, depth = rng.uniform(0.03, 0.22 if rng.random() < 0.15 else 0.1), rng.normal(0, 0.25)
        centre = pole * np.exp(1j * rng.normal(0, 0.8)) * (inner - radius) * rng.random() ** 0.18
        if index >= _MAX_SCATTERED_FRAGMENTS:
            centre = cluster_centre + complex(*rng.normal(0, spread, 2))
            radius = 0.02 + size_spread * rng.random() ** 2
        # Only a fragment near the focal plane replaces the label of a cell.
        can_relabel = specimen.regions == Region.PERIVITELLINE
        if params.stage is Stage.CLEAVAGE and abs(depth) < 0.18:
            can_relabel |= specimen.regions == Region.CELLS
        specimen.add_ball(
            centre,
            radius,
            depth=depth,
            density=1 - 15 * membrane,
            granules=0.5,
            mask=mask,
            ellipticity=0.25,
            membrane=membrane,
        )
        is_fragment = mask & (np.abs(specimen.warped_plane - centre) < radius)
        specimen.regions[can_relabel & is_fragment] = Region.FRAGMENT


def add_zygote(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add a zygote with `params.pronuclei` pronuclei to `specimen`."""
    rng, inner = specimen.rng, 1 - params.zona
    radius = inner * params.fill
    centre = (inner - radius) * rng.random() * specimen.sample_direction()
    mask = np.abs(specimen.plane) < inner
    specimen.add_ball(
        centre,
        radius,
        density=rng.uniform(0.5, 1),
        granules=rng.uniform(0.35, 1.1),
        region=Region.CELLS,
        mask=mask,
        ellipticity=0.03,
        membrane=rng.uniform(0, 0.05),
    )
    specimen.blastomeres.append(Disc(centre, radius))
    nuclear_centre = centre + rng.uniform(0, 0.28) * specimen.sample_direction()
    axis = specimen.sample_direction()
    # Organelles form a coarse central cluster, with or without pronuclei.
    nuclear_plane = specimen.warped_plane - nuclear_centre
    cloud = np.exp(-(np.abs(nuclear_plane / rng.uniform(0.2, 0.55)) ** 4))
    roughness = (
        specimen.sample_noise(rng.uniform(0.04, 0.12)) * 0.004 * rng.random() ** 3 * specimen.radius
    )
    specimen.add_tissue(cloud * roughness, cloud * rng.uniform(0, 0.4))
    if not params.pronuclei and rng.random() < 0.35:  # the rimless trace of faded pronuclei
        trace = nuclear_plane / axis
        profile = np.exp(-((trace.real / rng.uniform(0.06, 0.2)) ** 2) - (trace.imag / 0.05) ** 2)
        specimen.add_tissue(-profile * specimen.radius * rng.uniform(0, 0.012), -profile * 0.4)
    size = rng.uniform(0.11, 0.185)
    # Two pronuclei may overlap; three overlapping ones would be indistinguishable from two.
    offset_range = ((0, 0), (0, 0), (0.55, 1.2), (1.05, 1.4))[min(params.pronuclei, 3)]
    offset = size * rng.uniform(*offset_range)
    for index in range(params.pronuclei):
        position = nuclear_centre + offset * axis * np.exp(2j * np.pi * index / params.pronuclei)
        _add_nucleus(specimen, position, size * rng.uniform(0.8, 1.15))
        specimen.pronuclei.append(position)
    if rng.random() < 0.15:
        vacuole = centre + rng.uniform(0, 0.45) * specimen.sample_direction()
        specimen.add_ball(vacuole, rng.uniform(0.03, 0.1), density=-0.7, granules=-0.6)


def _add_nucleus(specimen: Specimen, centre: complex, radius: float) -> None:
    """Add a smooth disc with a thin rim and 1 to 10 nucleoli."""
    rng = specimen.rng
    edge_distance = radius - np.abs(specimen.warped_plane - centre)
    disc = np.clip(edge_distance / rng.uniform(0.012, 0.04), 0, 1)
    specimen.granules *= 1 - disc * rng.uniform(0.55, 1)
    layer = EQUATOR + int(rng.choice([-1, 0, 1], p=[0.08, 0.84, 0.08]))
    specimen.thickness[layer] -= disc * specimen.radius * rng.uniform(0.004, 0.016)
    specimen.pigment += disc * rng.normal(0, 0.25)
    rim = -rng.uniform(0, 0.014)
    specimen.add_ball(
        centre, radius, density=-rng.uniform(0, 0.25), granules=0, ellipticity=0, membrane=rim
    )
    specimen.regions[edge_distance > 0] = Region.NUCLEUS
    for _ in range(rng.integers(1, 11)):
        nucleolus = centre + radius * 0.7 * rng.random() * specimen.sample_direction()
        specimen.add_ball(
            nucleolus, rng.uniform(0.01, 0.028), density=rng.uniform(0.5, 1.3), granules=0
        )


def add_blastomeres(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add `params.cells` blastomeres; fragments reduce their volume and displace them."""
    rng, inner = specimen.rng, 1 - params.zona
    mask = np.abs(specimen.plane) < inner
    sharpness = rng.random() ** 0.6
    density = rng.uniform(0.6, 1) * (1 - 0.65 * sharpness)
    membrane = sharpness * rng.uniform(0.02, 0.06)
    cluster_volume = min(max(params.fragments - _MAX_SCATTERED_FRAGMENTS, 0) / 140, 0.4)
    large_fragment_count = rng.poisson(min(params.fragments, 30) / 25) * (params.cells < 8)
    fragment_volumes = [
        *rng.uniform(0.06, 0.22, large_fragment_count) / params.cells,
        *[cluster_volume] * (cluster_volume > 0),
    ]
    cell_volumes = sample_cell_volumes(params.cells, params.unevenness, rng)
    volumes = np.r_[cell_volumes, fragment_volumes] / (1 + sum(fragment_volumes))
    radii = inner * params.fill * np.cbrt(volumes) * rng.uniform(0.95, 1.03)
    packed = pack_cells(radii, inner * rng.uniform(0.96, 1.03), rng)
    granules, flatness = rng.uniform(0.3, 1.1), rng.uniform(0.35, 1)
    for index, cell in enumerate(packed[: params.cells + large_fragment_count]):
        specimen.add_ball(
            cell.centre,
            cell.radius,
            depth=cell.depth * flatness,
            density=density,
            granules=granules,
            region=Region.CELLS if index < params.cells else Region.FRAGMENT,
            mask=mask,
            ellipticity=0.06,
            outline=cell.outline,
            membrane=membrane * rng.uniform(0.6, 1.3),
        )
    for cell in packed[: params.cells]:
        specimen.blastomeres.append(Disc(cell.centre, cell.radius))
        count = int(rng.choice(4, p=[0.55, 0.37, 0.06, 0.02])) if abs(cell.depth) < 0.3 else 0
        size = cell.radius * rng.uniform(0.22, 0.3) / max(count, 1) ** 0.3
        nuclear_centre = cell.centre + 0.2 * cell.radius * specimen.sample_direction()
        axis = specimen.sample_direction()
        for index in range(count):
            offset = size * 1.25 * (count > 1) * np.exp(2j * np.pi * index / count)
            _add_nucleus(specimen, nuclear_centre + offset * axis, size)
    if params.cells > 8:  # surface roughness at the start of compaction
        cells = specimen.regions == Region.CELLS
        roughness = specimen.sample_roughness(rng.uniform(0, 0.012), (0.07, 0.15))
        specimen.add_tissue(roughness * cells, cells * rng.uniform(0, 0.5))
    if cluster_volume:
        specimen.fragment_cluster = Disc(packed[-1].centre, packed[-1].radius)


def add_morula(specimen: Specimen, params: EmbryoParameters) -> None:
    """Add a compacted mass with faint cell borders, and often a few excluded cells."""
    rng, inner = specimen.rng, 1 - params.zona
    mass_radius, mask = inner * params.fill, np.abs(specimen.plane) < inner
    volumes = sample_cell_volumes(params.cells, params.unevenness, rng)
    cells = pack_cells(mass_radius * np.cbrt(volumes), mass_radius, rng)
    body = np.abs(specimen.warped_plane) < mass_radius * rng.uniform(0.8, 1)
    lobe_ratio = rng.uniform(0.5, 0.9)
    for cell in cells:
        body |= np.abs(specimen.warped_plane - cell.centre) < cell.radius * lobe_ratio
    blur = specimen.radius * rng.uniform(0.02, 0.09)
    body = (cv2.GaussianBlur(body.astype(np.float32), (0, 0), blur) > 0.5) & mask
    specimen.regions[body] = Region.CELLS
    cell_density = rng.uniform(0.1, 0.4)
    roughness = specimen.sample_roughness(rng.uniform(0.005, 0.02), (0.07, 0.2))
    height = compute_dome_height(body) * (1 - cell_density) + roughness * body
    specimen.add_tissue(height, body * rng.uniform(0.6, 1.6))
    outermost = sorted(cells, key=lambda cell: -abs(cell.centre))[: rng.poisson(1.5)]
    for cell in cells:
        excluded = any(cell is other for other in outermost)
        specimen.add_ball(
            cell.centre,
            cell.radius * (0.8 if excluded else 1.1),
            depth=cell.depth,
            density=cell_density,
            granules=0.3,
            mask=body,
            ellipticity=0.3,
            membrane=0.03 if excluded else rng.uniform(0, 0.008),
        )
