"""The columns of `changes.csv` and of a pair's matched segments, each with its unit and definition."""

from collections.abc import Iterator

CHANGES_FILENAME = "changes.csv"
CHANGE_MEASURES = {
    "calibre_change_artery": "the calibre of arteries, at matched points",
    "calibre_change_vein": "the calibre of veins, at matched points",
    "calibre_change_ratio": "the ratio of artery to vein calibre",
    "tortuosity_change_artery": "arc / chord - 1 of matched windows of artery",
    "tortuosity_change_vein": "arc / chord - 1 of matched windows of vein",
}
PAIR_KEY_COLUMNS = {
    "id": ("", "The participant"),
    "eye": ("", "L or R"),
    "before": ("", "The earlier image"),
    "after": ("", "The later image"),
    "visit_before": ("", "As the manifest gives it"),
    "visit_after": ("", "As the manifest gives it"),
    "camera_before": ("", "The earlier image's camera"),
    "camera_after": ("", "The later image's camera"),
}
CHANGE_COLUMNS = {
    "interval_years": ("year", "Between the visits, if they are dates, or times in days, weeks, months or years"),
    **{
        column: definition
        for name, quantity in CHANGE_MEASURES.items()
        for column, definition in (
            (f"{name}_pct", ("percent", f"The change in {quantity}")),
            (f"{name}_pct_per_year", ("percent / year", f"The rate that compounds to {name}_pct over interval_years")),
        )
    },
    "changed": ("", "The measures whose change is significant at 5% for the eye as a whole"),
    **{
        f"calibre_verdict_{vessel_class}": (
            "",
            f"narrowed or widened if calibre_{vessel_class} is in changed, or else unchanged",
        )
        for vessel_class in ("artery", "vein")
    },
    "changed_segment_count": ("count", "Matched segments whose change is significant, allowing for their number"),
    **{
        f"{name}_{statistic}_pct": ("percent", formula.format(f"{name}_pct"))
        for name in CHANGE_MEASURES
        for statistic, formula in (
            ("se", "Standard error of {}"),
            ("low", "Lower limit of the 95% interval of {}"),
            ("high", "Upper limit of the 95% interval of {}"),
            ("detectable", "The smallest {} that is listed in changed, as 100 times a log ratio"),
        )
    },
    "length_gained_pct": ("percent", "Centreline visible only later, over the earlier length, where both are clear"),
    "length_lost_pct": ("percent", "Centreline visible only earlier, over the earlier length, where both are clear"),
    "matched_length_artery_px": ("pixel", "The length of artery whose calibre was compared"),
    "matched_length_vein_px": ("pixel", "The length of vein whose calibre was compared"),
    "overlap_pct": ("percent", "The fraction of the smaller field of view that both images show"),
    "registration_error_px": ("pixel", "The median residual between matched centrelines"),
    "scale_change_pct": ("percent", "The change in the retina's size in pixels, which the measures are corrected for"),
    "rotation_deg": ("degree", "Of the later image, clockwise"),
    "blur_change_pct": ("percent", "The change in the blur of vessel edges, which calibre is corrected for"),
}
MATCHED_SEGMENT_COLUMNS = {
    "vessel": ("", "The number of the vessel, as in the earlier image's segments"),
    "kind": ("", "artery or vein"),
    **{f"{end}_{axis}": ("pixel", "In the earlier image") for end in ("start", "end") for axis in "xy"},
    "matched_length_px": ("pixel", "The length that was compared"),
    "calibre_before_px": ("pixel", "Mean width in the earlier image"),
    "calibre_after_px": ("pixel", "That width with the change applied, so also in the earlier image's pixels"),
    "calibre_change_pct": ("percent", "The change between the two"),
    "calibre_change_se_pct": ("percent", "Its standard error"),
    "calibre_change_low_pct": ("percent", "Lower limit of its 95% interval"),
    "calibre_change_high_pct": ("percent", "Upper limit of its 95% interval"),
    "significant": ("none", "1 if the change is significant at 5%, allowing for the number of segments, or else 0"),
    "centreline": ("", "x and y of successive points in the earlier image, separated by spaces"),
}


def describe_change_columns() -> Iterator[dict[str, str]]:
    """Yield a row of the data dictionary for each column of both tables."""
    tables = {CHANGES_FILENAME: PAIR_KEY_COLUMNS | CHANGE_COLUMNS, "matched_segments": MATCHED_SEGMENT_COLUMNS}
    for table, columns in tables.items():
        for name, (unit, formula) in columns.items():
            yield {"name": name, "unit": unit, "formula": formula, "table": table}
