"""Find the labelled images in a directory: a public dataset, or directories of images and labels."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from venule.arrays import Point
from venule.errors import UsageError
from venule.evaluation.examples import Centres, Example, Split
from venule.evaluation.partitions import STANDARD_PARTITION, apply_partition
from venule.evaluation.public_datasets import find_public_examples
from venule.imaging.formats import has_image_extension, strip_image_extension
from venule.tables import parse_number, read_table

DIRECTORY_NAMES_BY_ROLE = {
    "photograph": "images image imgs img photographs photos original",
    "vessels": "vessels vessel labels label annotations manual manual1 1st_manual gt ground_truth groundtruth",
    "second": "second 2nd_manual manual2",
    "field": "field fov",
    "mask": "mask masks",
    "av": "av artery_vein",
    "disc": "disc",
    "cup": "cup",
    "haemorrhages": "haemorrhages hemorrhages",
}
ROLE_BY_DIRECTORY_NAME = {name: role for role, names in DIRECTORY_NAMES_BY_ROLE.items() for name in names.split()}
DIRECTORY_NAMES_BY_SPLIT: dict[Split, str] = {
    "train": "train training",
    "val": "val valid validation dev",
    "test": "test testing",
}
SPLIT_BY_DIRECTORY_NAME = {name: split for split, names in DIRECTORY_NAMES_BY_SPLIT.items() for name in names.split()}
LABEL_SUFFIX_PATTERN = re.compile(r"[_.-](mask|labels?|gt|manual\d?|vessels?|seg|segmentation|fov|av|disc|cup)$")
LATERALITY_SUFFIX_PATTERN = re.compile(r"[_. -](l|r|left|right|os|od)$|(?<=\d)[lr]$")
CENTRE_TABLE_PATTERN = re.compile(r"cent(re|er)s\.(csv|tsv|xlsx)", re.IGNORECASE)
SUBJECT_TABLE_PATTERN = re.compile(r"subjects\.(csv|tsv|xlsx)", re.IGNORECASE)
SUBJECT_COLUMNS = {"image": "image|path|file", "subject": "subject|participant|id"}
CENTRE_COLUMNS = {"image": "image|path|file"} | {
    f"{landmark}_{axis}": landmark + axis for landmark in Centres._fields for axis in "xy"
}


def load_examples(
    root: Path, split: Split | None, layers: Sequence[str] | None = ("vessels",), partition: str = STANDARD_PARTITION
) -> list[Example]:
    """List the examples under `root`, without decoding any image.

    Args:
        root: A public dataset as downloaded, or a directory of `images/` and label directories.
        split: None selects every example. A dataset without splits is selected whole. `train` includes the `val` split,
            which training holds out.
        layers: An example needs a label for at least one of these. None also selects unlabelled images.
        partition: See `apply_partition`.

    Raises:
        UsageError: If `root` does not exist, its file names are ambiguous, or no example is selected.
    """
    if not root.is_dir():
        raise UsageError(f"the data directory {root} does not exist")
    root = root.resolve()
    all_paths = list_files_recursively(root)
    image_paths = [path for path in all_paths if has_image_extension(path.name)]
    centre_tables = [path for path in all_paths if CENTRE_TABLE_PATTERN.fullmatch(path.name)]
    examples = find_public_examples(root, image_paths) or _add_centres(
        root, centre_tables, _find_plain_examples(root, image_paths)
    )
    if layers is None and not examples:
        examples = [
            _build_example(root, tuple(map(str.lower, path.relative_to(root).parts[:-1])), path, {})
            for path in image_paths
        ]
    examples = _assign_subjects([path for path in all_paths if SUBJECT_TABLE_PATTERN.fullmatch(path.name)], examples)
    selected = [
        example
        for example in apply_partition(examples, partition)
        if split is None or example.split in (split, None) or (split, example.split) == ("train", "val")
        if layers is None or example.error_message or any(map(example.has_label, layers))
    ]
    if not selected and split == "test" and any(example.split == "val" for example in examples):
        raise UsageError(
            f"{root} has no test directory. Its val directory is for model selection: score it with --split val"
        )
    if not selected:
        part = f"{split} " if split and examples else ""
        labelled = f" with {' or '.join(layers)} labels" if layers else ""
        raise UsageError(
            f"{root} has no {part}images{labelled}. Expected DRIVE, CHASE_DB1, "
            "STARE, HRF or FIVES as downloaded, or images/ and labels/ with matching file names"
        )
    return selected


def list_files_recursively(root: Path) -> list[Path]:
    """List the files under `root` in sorted order, without hidden ones.

    Symbolic links are followed. Each directory is visited once, by its real path if that is under `root`.
    """
    files: list[Path] = []
    queue, visited, ancestors = deque([root]), set(), root.resolve().parents
    while queue:
        directory = queue.popleft()
        if (real_path := directory.resolve()) in visited or real_path in ancestors:
            continue
        visited.add(real_path)
        for path in sorted(directory.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if not path.is_dir():
                files.append(path)
            elif path.is_symlink():
                queue.append(path)
            else:
                queue.appendleft(path)
    return sorted(files)


def _find_plain_examples(root: Path, files: Sequence[Path]) -> list[Example]:
    # A group is a file's directory without the component that names its role, so an image and its labels share one.
    groups: dict[tuple[str, ...], dict[str, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
    for path in files:
        parts = [part.lower().replace(" ", "_") for part in path.relative_to(root).parts[:-1]]
        if role_indices := [index for index, part in enumerate(parts) if part in ROLE_BY_DIRECTORY_NAME]:
            role = ROLE_BY_DIRECTORY_NAME[parts.pop(role_indices[-1])]
            existing_path = groups[tuple(parts)][role].setdefault(strip_image_extension(path.name).lower(), path)
            if existing_path != path:
                raise UsageError(
                    f"{existing_path} and {path} have the same name, so labels cannot be matched: rename one"
                )
    return [example for group, roles in groups.items() for example in _match_labels(root, group, roles)]


def _match_labels(root: Path, group: tuple[str, ...], roles: dict[str, dict[str, Path]]) -> list[Example]:
    images = roles.pop("photograph", {})
    if "mask" in roles:  # the FOV mask if there are other vessel labels, otherwise the vessel label
        roles["field" if roles.keys() & {"vessels", "av"} else "vessels"] = roles.pop("mask")
    labels = {
        role: {LABEL_SUFFIX_PATTERN.sub("", stem): path for stem, path in paths.items()} | paths
        for role, paths in roles.items()
    }
    examples = []
    for stem, path in images.items():
        files = {role: paths[stem] for role, paths in labels.items() if stem in paths}
        is_unlabelled = labels.keys() - {"field", "haemorrhages"} and not files.keys() - {"field", "haemorrhages"}
        error_message = f"{path} has no label: no file in a label directory has its name" if is_unlabelled else None
        examples.append(replace(_build_example(root, group, path, files), error_message=error_message))
    return examples


def _add_centres(root: Path, tables: Sequence[Path], examples: list[Example]) -> list[Example]:
    """Attach the disc and fovea centres in `tables` to `examples`, adding an example for each image that has none."""
    by_path = {example.path: example for example in examples}
    for table in tables:
        for row in read_table(table, CENTRE_COLUMNS):
            try:
                values = [parse_number(row.cells[column]) for column in list(CENTRE_COLUMNS)[1:]]
            except (KeyError, ValueError) as error:
                raise UsageError(
                    f"{table}, line {row.line_number}: disc_x, disc_y, fovea_x and fovea_y must be numbers ({error})"
                ) from error
            relative = Path(row.cells["image"].replace("\\", "/"))
            path = table.parent / relative
            group = tuple(part.lower() for part in (table.parent.relative_to(root) / relative).parts[:-1])
            example = by_path.get(path) or _build_example(root, group, path, {})
            by_path[path] = replace(
                example, centres=Centres(Point(*values[:2]), Point(*values[2:])), error_message=None
            )
    return list(by_path.values())


def _assign_subjects(tables: Sequence[Path], examples: list[Example]) -> list[Example]:
    """Replace the subject that an image's name implies with the one that a `subjects.csv` gives it."""
    subjects = {
        table.parent / row.cells["image"].replace("\\", "/"): row.cells["subject"]
        for table in tables
        for row in read_table(table, SUBJECT_COLUMNS)
        if row.cells.get("subject")
    }
    return [replace(example, subject=subjects.get(example.path, example.subject)) for example in examples]


def _build_example(root: Path, group: tuple[str, ...], path: Path, files: dict[str, Path]) -> Example:
    split = next(
        (
            SPLIT_BY_DIRECTORY_NAME[part]
            for part in (*reversed(group), root.name.lower())
            if part in SPLIT_BY_DIRECTORY_NAME
        ),
        None,
    )
    dataset = root.parent.name if root.name.lower() in SPLIT_BY_DIRECTORY_NAME else root.name
    subject = "/".join((*group, LATERALITY_SUFFIX_PATTERN.sub("", strip_image_extension(path.name).lower())))
    return Example(dataset, path, files, subject, split)
