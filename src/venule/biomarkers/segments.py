"""The table of vessel segments, each of which runs between bifurcations."""

from collections.abc import Iterator

from venule.biomarkers.dictionary import SEGMENT_BIOMARKERS, SEGMENT_KEY_COLUMNS, convert_to_all_units
from venule.biomarkers.results import Biomarkers
from venule.biomarkers.tortuosity import compute_tortuosity
from venule.graph.curves import compute_arc_lengths

MIN_SEGMENT_LENGTH_PX = 10
"""A shorter segment is listed only if CRAE or CRVE uses it."""


def build_segment_rows(biomarkers: Biomarkers) -> Iterator[dict[str, object]]:
    """Yield a row of `SEGMENT_COLUMNS` for each segment in `biomarkers`. Coordinates are in the source's pixels."""
    vasculature = biomarkers.vasculature
    trunks = [(zone, trunk) for (zone, _), equivalent in biomarkers.equivalents.items() for trunk in equivalent.trunks]
    for vessel_number, vessel in enumerate(vasculature.vessels, start=1):
        fits = vasculature.widths[vessel]
        for segment in vessel.get_segment_slices():
            # A bifurcation's point is in two slices, and its values belong to the later one.
            start, stop = segment.start, segment.stop - 1 if segment.stop < len(vessel.points) else segment.stop
            values = {
                f"zone_{zone.lower()}_trunk": trunk.width
                for zone, trunk in trunks
                if trunk.vessel is vessel and start <= trunk.crossing_index < stop
            }
            points = vessel.points[segment]
            if len(points) < MIN_SEGMENT_LENGTH_PX and not values:
                continue
            values["length"] = compute_arc_lengths(points)[-1]
            values |= compute_tortuosity(points)
            widths = fits.values[(start <= fits.point_indices) & (fits.point_indices < stop)]
            if biomarkers.has_calibre and len(widths):
                values["calibre"] = widths.mean()
            if biomarkers.axes:
                values["disc_distance"] = biomarkers.get_zone("B").compute_distances(points)[len(points) // 2]
            ends = vasculature.grid.map_to_source(points[[0, -1]]).round(1).ravel().tolist()
            keys = dict(zip(SEGMENT_KEY_COLUMNS, (vessel_number, vessel.vessel_class, *ends), strict=True))
            yield keys | convert_to_all_units(values, biomarkers.pixel_size_by_unit, SEGMENT_BIOMARKERS)
