"""What the coordinator knows of one pod, and of each agent in it."""

from sliceway.scheduler.coordination.reports import AgentState, Inventory, PodKey, PodStatus

_NOT_STARTED = AgentState()
_EMPTY = Inventory()


class Agent:
    """The agent of one worker container. It outlives its connections."""

    __slots__ = (
        "committed",
        "connection",
        "inventory",
        "pod",
        "port",
        "rank",
        "sequence",
        "started",
        "state",
        "undecided",
        "worker",
    )

    def __init__(self, pod: "Member", worker: int) -> None:
        self.pod = pod
        self.worker = worker
        self.connection: int | None = None
        self.port = 0
        self.sequence = 0  # of its latest Hello
        self.state = _NOT_STARTED
        self.inventory = _EMPTY
        self.started = 0  # the last attempt that it has been told to start
        self.rank: int | None = None  # in the latest attempt
        self.undecided: tuple[int, ...] = ()  # this and the next are as of its Hello
        self.committed: tuple[int, ...] = ()

    @property
    def busy(self) -> bool:
        """Whether it is connected and its worker runs, or is about to."""
        return self.connection is not None and (self.state.running or self.started > self.state.attempt)

    @property
    def endpoint(self) -> str:
        """Where the other agents reach it, or empty if it serves nothing."""
        address, port = self.pod.address, self.port
        if not port:
            return ""
        return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class Member:
    """One pod of the job's placement."""

    __slots__ = ("address", "agents", "deleted", "key", "ready", "released", "silent", "slice_id", "status")

    def __init__(self, key: PodKey, slice_id: int, workers: int) -> None:
        self.key = key
        self.slice_id = slice_id
        self.agents = [Agent(self, worker) for worker in range(workers)]
        self.status: PodStatus | None = None  # None until the pod is seen, and once it is deleted
        self.address = ""
        self.ready = False
        self.silent = False
        self.released = False
        self.deleted = False

    @property
    def connected(self) -> bool:
        return None not in [agent.connection for agent in self.agents]

    @property
    def title(self) -> str:
        return f"pod {self.status.name} on {self.key.host}" if self.status else f"the pod on {self.key.host}"
