"""Studies in folders, whatever the files are called and whatever else lies among them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cbir_node.dicom.files import zips
from cbir_node.dicom.files.admission import objection
from cbir_node.dicom.files.instances import Instance, NotDicom, read_instance
from cbir_node.domain.patient import Patient
from cbir_node.errors import Refused
from cbir_node.extents import Extent


@dataclass(slots=True)
class Scan:
    """The studies that were found in some folders.

    Only paths are kept, so that an archive's worth of folders fits in memory.
    """

    studies: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    other_files: list[Path] = field(default_factory=list)
    damaged: dict[Path, str] = field(default_factory=dict)

    @property
    def damage(self) -> str | None:
        """One message for all the DICOM files that could not be read whole."""
        if not self.damaged:
            return None
        path, reason = next(iter(self.damaged.items()))
        more = f" So are {len(self.damaged) - 1} more files." if len(self.damaged) > 1 else ""
        return f"{path} is unreadable: {reason}.{more}"


@dataclass(frozen=True, slots=True, eq=False)
class LoadedStudy:
    patient: Patient
    instances: tuple[Instance, ...]
    set_aside: Counter[str]


def scan(paths: Iterable[Path]) -> Scan:
    """Find the DICOM files under some paths, and group them by study.

    Raises `Refused` where a path gives no DICOM at all.
    """
    found = Scan()
    for root in paths:
        if not root.exists():
            raise Refused(f"{root} does not exist.")
        instances = sum(_note(path, found) for path in _files(root))
        if not instances:
            raise Refused(
                found.damage or f"{root} {'holds no DICOM file' if root.is_dir() else 'is not DICOM'}."
            )
    return found


def load(paths: Iterable[Path]) -> LoadedStudy:
    """Load the files of one study, under the same rules as images that arrive over the network."""
    arrivals = [read_instance(Extent.whole(path)) for path in paths]
    patient = arrivals[0].patient
    admitted: dict[str, Instance] = {}
    set_aside: Counter[str] = Counter()
    for arrival in arrivals:
        if reason := objection(patient, admitted.get(arrival.uid), arrival):
            set_aside[reason] += 1
        else:
            admitted[arrival.uid] = arrival
            patient = patient.completed_by(arrival.patient)
    return LoadedStudy(patient, tuple(admitted.values()), set_aside)


def _files(root: Path) -> Iterator[Path]:
    return iter([root]) if root.is_file() else (path for path in sorted(root.rglob("*")) if path.is_file())


def _note(path: Path, found: Scan) -> int:
    """Enter a file, or the files in a zip file, and return how many instances that gave."""
    try:
        if zips.is_zip(path) and (members := zips.unpack(path)):
            return sum(_note(member, found) for member in members)
        instance = read_instance(Extent.whole(path))
    except NotDicom:
        found.other_files.append(path)
        return 0
    except (Refused, OSError) as error:
        found.damaged[path] = error.strerror or str(error) if isinstance(error, OSError) else str(error)
        return 0
    if instance.is_cut_short:
        found.damaged[path] = "it is truncated, and its pixel data are cut short"
    if not instance.is_own_output:
        found.studies[instance.study_uid].append(path)
    return 1
