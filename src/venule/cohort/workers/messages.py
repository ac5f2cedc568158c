"""The requests and responses that pass between a run and its workers, as JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self

from venule.cohort.job import Job
from venule.reasons import Reason
from venule.store.records import StoredRow


class Handler(StrEnum):
    """The function in `handlers` that serves a request."""

    IMAGE = "image"
    CORRECTION = "correction"
    PAIR = "pair"


@dataclass
class WorkerResponse:
    """A worker's result for one input or pair.

    Attributes:
        rows: One for each frame. Their files are in the temporary directory.
        output_checksums: The checksum of each of those files, by path.
        input_checksums: The file signature and checksum of each file that was read, by path.
        tracebacks: Internal errors, for the log.
    """

    rows: list[StoredRow] = field(default_factory=list)
    output_checksums: dict[str, str] = field(default_factory=dict)
    input_checksums: dict[str, Any] = field(default_factory=dict)
    tracebacks: list[str] = field(default_factory=list)

    @classmethod
    def from_failure(cls, reason: Reason) -> Self:
        """Return the response for an input that has no result."""
        return cls([StoredRow(reasons=(reason,))])

    def to_json(self) -> dict[str, Any]:
        """Return the response as JSON-serialisable values."""
        return vars(self) | {"rows": [row.to_json() for row in self.rows]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        return replace(cls(**fields), rows=list(map(StoredRow.from_json, fields["rows"])))


class WorkerRequest(NamedTuple):
    """A call of `handler` with `job` and JSON-serialisable `arguments`. `on_response` runs in the main process."""

    job: Job
    handler: Handler
    arguments: list[Any]
    on_response: Callable[[WorkerResponse], None]
