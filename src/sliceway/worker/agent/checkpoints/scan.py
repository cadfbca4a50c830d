"""Which checkpoints in a folder are committed, or why that cannot be said."""

import re
from itertools import islice

from sliceway.worker.agent.checkpoints.layouts import BadLayout, Entry, Kind, entries
from sliceway.worker.agent.checkpoints.storage import Missing, NoDriver, Storage, open_storage
from sliceway.worker.protocol import coordinator_pb2 as pb

SECONDS = 60.0  # after this long, a scan counts as unanswered

_NEWEST = 10
_NUMBER = re.compile(r"\d{1,18}")
# A crash can leave one unfinished save beside the one that is under way. A third means that none finishes.
_UNFINISHED_SAVES = 3
_FOREIGN_SAVES = 2


def is_remote(layout: pb.CheckpointLayout) -> bool:
    return "://" in layout.dir


def scan(layout: pb.CheckpointLayout) -> pb.Checkpoints:
    """Scans once. See `Scanner.scan`."""
    return Scanner(layout).scan()


def no_answer(layout: pb.CheckpointLayout) -> pb.Checkpoints:
    return _unknown(pb.Checkpoints.NO_ANSWER, f"{layout.dir} gave no answer in {SECONDS:.0f}s")


class Scanner:
    """Scans one folder again and again, and so can tell a first save from a folder that is filling up."""

    def __init__(self, layout: pb.CheckpointLayout) -> None:
        self._layout = layout
        self._root = layout.dir.rstrip("/") or "/"
        self._is_first_scan = True
        self._was_unrecognised = False
        # The saves seen since the last committed one. A trainer that deletes old ones still adds to these.
        self._unfinished: set[int] = set()
        self._foreign: set[int] = set()

    def scan(self) -> pb.Checkpoints:
        """Blocks, and never raises: whatever goes wrong, the answer is `known=False` with the cause."""
        folder = self._layout.dir
        storage = None
        try:
            if not folder:
                raise BadLayout("no folder was named")
            storage = open_storage(self._root)
            found = self._scan(storage)
            storage.succeeded()
            return found
        except Missing as error:
            return _unknown(pb.Checkpoints.MISSING, f"cannot read {folder}: {error}")
        except NoDriver as error:
            return _unknown(pb.Checkpoints.NO_DRIVER, f"cannot read {folder}: {error}")
        except BadLayout as error:
            return _unknown(pb.Checkpoints.UNRECOGNISED, f"cannot read {folder}: {error}")
        except Exception as error:  # each storage library has errors of its own
            reason = (storage.hint() if storage else "") + (str(error) or type(error).__name__)
            return _unknown(pb.Checkpoints.UNREADABLE, f"cannot read {folder}: {reason}")
        finally:
            self._is_first_scan = False

    def _scan(self, storage: Storage) -> pb.Checkpoints:
        committed: dict[int, str] = {}
        others = []
        try:
            for entry in entries(storage, self._root, self._layout):
                if entry.kind is not Kind.COMMITTED:
                    others.append(entry)
                    continue
                committed.setdefault(entry.step, entry.path)
                if len(committed) == _NEWEST:
                    break
        except PermissionError:
            # An older checkpoint that belongs to another user need not hold the job up.
            if not committed or is_remote(self._layout):
                raise
        problem = self._why_unrecognised([] if committed else others)
        self._was_unrecognised = bool(problem)
        if problem:
            return _unknown(pb.Checkpoints.UNRECOGNISED, problem)
        found = [pb.Checkpoint(step=step, path=path) for step, path in sorted(committed.items())]
        return pb.Checkpoints(known=True, committed=found)

    def _why_unrecognised(self, others: list[Entry]) -> str:
        """Given the entries of a folder with nothing committed, says why the layout looks wrong, if it does.

        Files that appear while the worker runs may be the parts of its first save, whose marker is still
        to come. So they count only once they carry two different steps.
        """
        if not others:
            self._unfinished.clear()
            self._foreign.clear()
            return ""
        unfinished = [entry for entry in others if entry.kind is Kind.UNFINISHED]
        foreign = [entry for entry in others if entry.kind is Kind.FOREIGN]
        self._unfinished |= _likely_steps(unfinished)
        self._foreign |= _likely_steps(foreign)
        expected = self._layout.committed or self._layout.format or "Orbax"

        if unfinished and len(self._unfinished) >= _UNFINISHED_SAVES:
            return f"{self._root} has had several saves, and none is complete in the layout {expected}"
        may_be_first_save = bool(unfinished) or (bool(self._foreign) and not self._is_first_scan)
        if foreign and (
            len(self._foreign) >= _FOREIGN_SAVES or self._was_unrecognised or not may_be_first_save
        ):
            folder, _, name = foreign[0].path.rpartition("/")
            return f"{folder} holds {name!r}, which does not fit the layout {expected}"
        return ""


def _likely_steps(found: list[Entry]) -> set[int]:
    """Each entry's step, or else the largest number in its name. A hundred entries are enough to judge by."""
    steps = set()
    for entry in islice(found, 100):
        numbers = _NUMBER.findall(entry.path.rpartition("/")[2])
        steps.add(entry.step if entry.step >= 0 else max(map(int, numbers), default=-1))
    return steps - {-1}


def _unknown(trouble: "pb.Checkpoints.Trouble", problem: str) -> pb.Checkpoints:
    return pb.Checkpoints(trouble=trouble, problem=problem.encode(errors="replace").decode()[:500])
