"""Reading a manifest: a table with one row for each image."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from venule import reasons
from venule.errors import UsageError
from venule.imaging.formats import has_image_extension, strip_image_extension
from venule.imaging.pixel_scale import find_scale_error
from venule.laterality import parse_laterality
from venule.store.records import InputEntry, serialise_reasons
from venule.tables import InputTable, TableRow, is_missing_value, normalise_heading, parse_number, read_table
from venule.tables.reader import WORKBOOK_SUFFIXES, HeadingError, TextEncodingError, match_heading

UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".dta", ".sav", ".sas7bdat")
MIN_AXIAL_LENGTH_MM, MAX_AXIAL_LENGTH_MM = 14, 40
"""From a premature infant's eye to extreme myopia. A value outside is likely in another unit."""
EMMETROPIC_AXIAL_LENGTH_MM = 24.385
"""Of Gullstrand's schematic eye, for which a stated scale is taken to hold."""
PRINCIPAL_POINT_MM = 1.82
"""From the cornea to the second principal point. Retinal lengths are proportional to the rest (Bennett et al. 1994)."""
MASK_SUFFIX = "mask(path|file|filename|filepath)?"
COLUMN_PATTERNS = {
    "path": "(file|image|photo|photograph)?path",
    "id": "id",
    "visit": "visit",
    "eye": "eye(lr|rl|odos|osod|side)?|(image)?laterality",
    "camera": "camera(model)?",
    "microns_per_pixel": "(scale)?(microns?|micromet(re|er)s?|[uμ]m)(per)?(pixel|px)",
    "axial_length_mm": "axiallength(mm)?",
    "vessels_mask": f"vessels?{MASK_SUFFIX}",
    "artery_vein_mask": f"(arteryvein|av){MASK_SUFFIX}",
    "artery_mask": f"arter(y|ies){MASK_SUFFIX}",
    "vein_mask": f"veins?{MASK_SUFFIX}",
    "disc_mask": f"(optic)?dis[ck]{MASK_SUFFIX}",
    "cup_mask": f"(optic)?cup{MASK_SUFFIX}",
    "mask_values": "maskvalues",
    "fovea_x": "foveax(px)?",
    "fovea_y": "foveay(px)?",
}
"""The headings of each standard column, as `normalise_heading` returns them."""
SYNONYM_PATTERNS = {
    "id": ["(participant|patient|person|subject)id"],
    "visit": [
        "(redcap)?eventname",
        "visit(no|nr|num|number|name|code|label)|timepoint",
        "visit(day|week|month|year)s?",
        "visitdate|dateofvisit",
    ],
}
"""Headings that supply a standard column if it is absent, in order of preference. They are also carried."""
NEAR_MISS_PATTERNS = {
    "id": r"^(?!.*(image|photo|file|visit|session|camera|device))"
    r"(.*\b(id|identifier|[pe]id|u?subjid|mrn)\b|(record|study)id$"
    r"|(participant|patient|person|subject)( ?n(o|umber))?$)",
    "visit": r"^(?!.*birth).*(visit|viscode|session|time ?point|follow ?up|\b(date|wave|event|instance)\b)",
    "eye": r"eye|\bside\b|laterality",
    "camera": "camera|device|model name",
    "microns_per_pixel": r"\bscale\b|micron|spacing|pixel ?size|resolution|mm ?(per ?)?(pixel|px)",
    "axial_length_mm": r"axial|^al( mm)?$",
    "fovea_x": r"(fovea|macula).*x\b",
    "fovea_y": r"(fovea|macula).*y\b",
}
"""Headings, as lower-case words, that may denote a standard column but are too uncertain to use."""
MASK_NEAR_MISS_PATTERNS = {
    "artery_vein_mask": r"arter.*(vein|venul)|(vein|venul).*arter|\ba ?v\b",
    "artery_mask": "arter",
    "vein_mask": "vein|venul|venous",
    "cup_mask": r"\bcup",
    "disc_mask": "dis[ck]",
    "vessels_mask": r"vessel|^(mask|segmentation|label)s?( (path|file|filename))?$",
}
"""Likewise for columns of file names. The first match applies."""


@dataclass(frozen=True)
class ManifestOptions:
    """How to interpret a manifest.

    Attributes:
        encoding: The text encoding. The default is UTF-8.
        columns: The manifest's own heading for standard columns, as in `{"id": "record_id"}`.
        root: The base directory of its paths. The default is the manifest's directory.

    Raises:
        UsageError: A key of `columns` is not a standard column, or `root` is not a directory.
    """

    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    root: Path | None = None

    def __post_init__(self) -> None:
        for name, heading in self.columns.items():
            if name not in COLUMN_PATTERNS:
                choices = ", ".join(COLUMN_PATTERNS)
                raise UsageError(f"--column {name}={heading}: the name before '=' must be one of {choices}")
        if self.root and not self.root.is_dir():
            raise UsageError(f"--root must be a directory, got {self.root}")


def is_manifest(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a table.

    Raises:
        UsageError: It is that of an unsupported table format.
    """
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise UsageError(f"{path} is in a table format that is not supported: save it as .xlsx or CSV")
    return suffix in (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)


def read_manifest(
    path: Path, options: ManifestOptions | None = None, notify: Callable[[str], None] = lambda notice: None
) -> Iterator[InputEntry]:
    """Yield an entry for each row. An invalid eye, scale or fovea is recorded in its entry and does not raise.

    Args:
        path: A CSV file or a workbook.
        options: The encoding, headings and base directory.
        notify: Receives notices about headings, paths and hidden rows, some only after the last entry.

    Raises:
        UsageError: The table cannot be read, or its headings are ambiguous.
    """
    options = options or ManifestOptions()
    table = _open_table(path, options)
    manifest_path, root = path.parent.resolve() / path.name, (options.root or path.parent).resolve()
    synonyms = _find_synonyms(table.columns)
    for name, heading in synonyms.items():
        notify(f"{path}: the column '{heading}' is used as {name}. To use another, pass --column {name}=HEADING.")
    unused_headings = [heading for heading in table.columns if heading not in (*COLUMN_PATTERNS, *synonyms.values())]
    file_headings: set[str] = set()
    for index, line in enumerate(table):
        line.cells.update({name: line.cells[heading] for name, heading in synonyms.items()})
        file_headings.update(heading for heading in unused_headings if _is_image_name(line.cells[heading]))
        entry = _build_entry(line, manifest_path, root, has_explicit_root=options.root is not None)
        if index == 0 and (likely_root := _find_likely_root(entry, manifest_path)):
            notify(f'{path}: its paths seem to start from another directory. Pass --root "{likely_root}".')
        yield entry
    for heading in unused_headings:
        near_miss = _find_near_miss(heading, is_file_column=heading in file_headings)
        if near_miss and near_miss not in (*table.columns, *synonyms):
            notify(f"{path}: {_describe_near_miss(heading, near_miss)}")
    for notice in table.notices:
        notify(notice)


def _open_table(path: Path, options: ManifestOptions) -> InputTable:
    """Read the table, adding the relevant option to an error's advice."""
    try:
        return read_table(path, COLUMN_PATTERNS, options.encoding, explicit_headings=options.columns)
    except TextEncodingError as error:
        raise UsageError(
            f"{error}, or pass its encoding. Excel's plain CSV needs --encoding cp1252 in Western Europe and the "
            "Americas, and its Unicode Text needs --encoding utf-16"
        ) from error
    except HeadingError as error:
        if error.column not in COLUMN_PATTERNS:
            raise
        raise UsageError(f"{error}. To choose the column, pass --column {error.column}=HEADING") from error


def _find_synonyms(columns: Sequence[str]) -> dict[str, str]:
    """Return the heading that supplies each absent standard column, where exactly one is preferred."""
    synonyms = {}
    for name, patterns in SYNONYM_PATTERNS.items():
        matches = ([heading for heading in columns if match_heading(pattern, heading)] for pattern in patterns)
        preferred = next(filter(None, matches), [])
        if name not in columns and len(preferred) == 1:
            synonyms[name] = preferred[0]
    return synonyms


def _find_near_miss(heading: str, is_file_column: bool) -> str | None:
    """Return the standard column that `heading` resembles. Only a column of file names can resemble a mask's."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower()))
    patterns = MASK_NEAR_MISS_PATTERNS if is_file_column else NEAR_MISS_PATTERNS
    for name, pattern in patterns.items():
        if re.search(pattern, words) or any(match_heading(text, heading) for text in SYNONYM_PATTERNS.get(name, ())):
            return name
    names = {normalise_heading(name): name for name in patterns if name != "id"}  # too short to show a misspelling
    return next((names[match] for match in get_close_matches(normalise_heading(heading), names, cutoff=0.8)), None)


def _describe_near_miss(heading: str, name: str) -> str:
    condition = {
        "id": "identifies the participant",
        "vessels_mask": "holds masks of all vessels",
        "artery_vein_mask": "holds masks that label both arteries and veins",
        "artery_mask": "holds masks of arteries, and another column supplies vein_mask",
        "vein_mask": "holds masks of veins, and another column supplies artery_mask",
    }.get(name, f"means {name}")
    return f"the column '{heading}' is only carried as text. If it {condition}, pass --column \"{name}={heading}\"."


def _is_image_name(text: str) -> bool:
    return "." in text and (has_image_extension(text) or text.lower().endswith(".npy"))


def _build_entry(line: TableRow, manifest_path: Path, root: Path, has_explicit_root: bool) -> InputEntry:
    values = {name: text for name, text in line.cells.items() if name in COLUMN_PATTERNS and not is_missing_value(text)}
    if re.fullmatch("-9+", values.get("id", "")):  # a missing-value code, although -9 is a valid visit
        del values["id"]
    carried = {
        name: values.get(name, "") if name in COLUMN_PATTERNS else text
        for name, text in line.cells.items()
        if name in ("id", "visit", "axial_length_mm") or name not in COLUMN_PATTERNS
    }
    paths = {
        name: _resolve_path(values[name], root, has_explicit_root)
        for name in COLUMN_PATTERNS
        if name in values and (name == "path" or name.endswith("_mask"))
    }
    source = paths.pop("path", None) or Path(f"{manifest_path}, line {line.line_number}")
    subdirectory = source.parent.relative_to(root) if source.parent.is_relative_to(root) else Path()
    errors: list[reasons.Reason] = []
    axial_length_factor = _parse_axial_length_cell(values.get("axial_length_mm"), errors)
    # A scale that cannot be corrected is withheld, since its microns would pass for corrected ones.
    is_scale_withheld = bool(errors)
    return InputEntry(
        path=values.get("path", ""),
        source=str(source),
        name=(subdirectory / strip_image_extension(source.name)).as_posix(),
        eye=_parse_eye_cell(values.get("eye"), errors),
        camera=values.get("camera"),
        microns_per_pixel=None if is_scale_withheld else _parse_scale_cell(values.get("microns_per_pixel"), errors),
        scale_source="manifest" if is_scale_withheld or "microns_per_pixel" in values else None,
        masks={name.removesuffix("_mask"): str(mask_path) for name, mask_path in paths.items()},
        mask_values=values.get("mask_values"),
        fovea=_parse_fovea_cells(values.get("fovea_x", ""), values.get("fovea_y", ""), errors),
        faults=serialise_reasons(errors),
        carried=carried,
        manifest=str(manifest_path),
        axial_length_factor=axial_length_factor,
    )


def _parse_eye_cell(text: str | None, errors: list[reasons.Reason]) -> str | None:
    eye = parse_laterality(text) if text else None
    if text and not eye:
        errors.append(reasons.BAD_EYE.with_detail(f"it is '{text}'"))
    return eye


def _parse_scale_cell(text: str | None, errors: list[reasons.Reason]) -> float | None:
    if not text:
        return None
    try:
        if not (cause := find_scale_error(scale := parse_number(text))):
            return scale
    except ValueError as error:
        cause = str(error)
    errors.append(reasons.SCALE_REFUSED.with_message(f"the manifest's scale is refused: {cause}"))
    return None


def _parse_axial_length_cell(text: str | None, errors: list[reasons.Reason]) -> float | None:
    """Return Bennett's magnification correction for an axial length in millimetres."""
    if not text:
        return None
    with suppress(ValueError):
        if MIN_AXIAL_LENGTH_MM <= (axial_length := parse_number(text)) <= MAX_AXIAL_LENGTH_MM:
            return (axial_length - PRINCIPAL_POINT_MM) / (EMMETROPIC_AXIAL_LENGTH_MM - PRINCIPAL_POINT_MM)
    detail = f"it is '{text}', and must be from {MIN_AXIAL_LENGTH_MM} to {MAX_AXIAL_LENGTH_MM} millimetres"
    errors.append(reasons.BAD_AXIAL_LENGTH.with_detail(detail))
    return None


def _parse_fovea_cells(x_text: str, y_text: str, errors: list[reasons.Reason]) -> list[float] | None:
    try:
        return [parse_number(x_text), parse_number(y_text)] if x_text or y_text else None
    except ValueError as error:
        errors.append(reasons.BAD_FOVEA.with_detail(str(error)))
        return None


def _resolve_path(text: str, root: Path, has_explicit_root: bool) -> Path:
    """Make a path that was written on any operating system absolute."""
    expanded = os.path.expanduser(text.strip('"').replace("\\", "/").replace("\0", ""))  # noqa: PTH111 (Path's raises)
    decoded = os.fsdecode(expanded.encode())  # file names are UTF-8, even under an ASCII locale
    path = root / decoded
    # Some data sets, such as AI-READI, write a leading slash for their own root.
    if has_explicit_root and decoded.startswith("/") and not path.is_relative_to(root):
        relative_path = decoded.lstrip("/")
        if (root / relative_path.partition("/")[0]).exists():
            path = root / relative_path
    return Path(os.path.realpath(path.parent), path.name)


def _find_likely_root(entry: InputEntry, manifest_path: Path) -> Path | None:
    """Return the ancestor of the manifest from which a missing image's path does resolve."""
    if not entry.path or Path(entry.source).exists():
        return None
    roots = manifest_path.parents
    return next((root for root in roots if _resolve_path(entry.path, root, has_explicit_root=True).is_file()), None)
