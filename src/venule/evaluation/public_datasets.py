"""The public datasets that have their own layout, recognised by their file names."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from venule.errors import UsageError
from venule.evaluation.examples import Example


@dataclass(frozen=True)
class DatasetLayout:
    """The file naming and the standard split of a public dataset."""

    name: str
    patterns: Mapping[str, str]
    """For each role, how its paths end, in lower case. The groups, joined by "/", are the image's key."""
    is_test: Callable[[str], bool]
    get_subject: Callable[[str], str] = str
    excluded_keys: str = "(?!)"
    """A pattern for the keys of published images that are unfit for use."""
    diseases: Mapping[str, str] = field(default_factory=dict)
    """By the part of a key after its last underscore."""

    def find_examples(self, files: Sequence[Path]) -> list[Example]:
        """Return the images among `files` that match the patterns and have a vessel label, sorted by key."""
        paths_by_role = {role: _index_by_key(pattern, files) for role, pattern in self.patterns.items()}
        images = paths_by_role.pop("photograph")
        return [
            Example(
                self.name,
                path,
                {role: paths[key] for role, paths in paths_by_role.items() if key in paths},
                self.get_subject(key),
                "test" if self.is_test(key) else "train",
                disease=self.diseases.get(key.rpartition("_")[2]),
            )
            for key, path in sorted(images.items())
            if key in paths_by_role["vessels"] and not re.fullmatch(self.excluded_keys, key)
        ]


LAYOUTS = (
    DatasetLayout(
        "DRIVE",
        {
            "photograph": r"images/(\d\d)_(?:training|test)\.\w+",
            "vessels": r"(\d\d)_manual1\.\w+",
            "second": r"(\d\d)_manual2\.\w+",
            "field": r"(\d\d)_(?:training|test)_mask\.\w+",
            "av": r"av/(\d\d)_(?:training|test)\.\w+",
            "disc": r"disc/(\d\d)_(?:training|test)\.\w+",
        },
        is_test=lambda key: int(key) <= 20,
    ),
    DatasetLayout(
        "CHASE_DB1",
        {
            "photograph": r"image_(\d\d[lr])\.jpg",
            "vessels": r"image_(\d\d[lr])_1stho\.\w+",
            "second": r"image_(\d\d[lr])_2ndho\.\w+",
            "field": r"mask/image_(\d\d[lr])\.\w+",
        },
        is_test=lambda key: int(key[:2]) > 10,
        get_subject=lambda key: key[:2],
    ),
    DatasetLayout(
        "STARE",
        {
            "photograph": r"im(\d{4})\.ppm(?:\.gz)?",
            "vessels": r"im(\d{4})\.ah\.ppm(?:\.gz)?",
            "second": r"im(\d{4})\.vk\.ppm(?:\.gz)?",
            "field": r"mask/im(\d{4})\.\w+",
        },
        is_test=lambda key: int(key) >= 162,  # the last ten of the twenty that have labels
    ),
    DatasetLayout(
        "HRF",
        {
            "photograph": r"(\d\d_(?:dr|g|h))\.jpg",
            "vessels": r"(\d\d_(?:dr|g|h))\.tif",
            "field": r"(\d\d_(?:dr|g|h))_mask\.tif",
            "av": r"(\d\d_(?:dr|g|h))_avmanual\.\w+",
        },
        is_test=lambda key: int(key[:2]) > 5,
        diseases={"dr": "diabetic retinopathy", "g": "glaucoma", "h": "normal"},
    ),
    DatasetLayout(
        "FIVES",
        {
            "photograph": r"(train|test)/original/(\d+_[adgn])\.\w+",
            "vessels": r"(train|test)/ground truth/(\d+_[adgn])\.\w+",
        },
        is_test=lambda key: key.startswith("test"),
        # Another eye's label (174), test eyes (466, 472), empty labels (447, 448) and five duplicates.
        excluded_keys=r"train/(174|466|472|447|448|97|118|121|132|134)_.",
        diseases={"a": "macular degeneration", "d": "diabetic retinopathy", "g": "glaucoma", "n": "normal"},
    ),
)


def find_public_examples(root: Path, files: Sequence[Path]) -> list[Example]:
    """Return the examples of the public dataset among `files`, or an empty list if there is none.

    Raises:
        UsageError: If `files`, which are under `root`, belong to several datasets.
    """
    datasets = [examples for layout in LAYOUTS if (examples := layout.find_examples(files))]
    if len(datasets) > 1:
        names = ", ".join(examples[0].dataset for examples in datasets)
        raise UsageError(f"{root} contains several datasets ({names}): pass the directory of each")
    return datasets[0] if datasets else []


def _index_by_key(pattern: str, files: Sequence[Path]) -> dict[str, Path]:
    suffix_pattern = re.compile(f"/{pattern}$")
    return {
        "/".join(match.groups()): path for path in files if (match := suffix_pattern.search(path.as_posix().lower()))
    }
