"""A job's modelled workers: they start, compile, restore, train and save, each at its cost."""

from collections.abc import Callable

from sliceway.scheduler import events
from sliceway.scheduler.actions import Start
from sliceway.scheduler.model.ledger import Activity
from sliceway.simulations.engine.baselines import PolicyProfile
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.scenario.schema import Costs
from sliceway.simulations.scenario.workload import SimulatedJob


class WorkloadModel:
    def __init__(
        self,
        simulated: SimulatedJob,
        costs: Costs,
        profile: PolicyProfile,
        clock: EventQueue,
        tell: Callable[[events.AttemptEvent], None],
        save_interval: Callable[[str], float | None],
    ) -> None:
        self._simulated = simulated
        self._job = simulated.spec.name
        self._costs = costs
        self._profile = profile
        self._clock = clock
        self._tell = tell
        self._save_interval = save_interval
        self._checkpoints: dict[int, float] = {}  # the work that each step holds
        self._is_cached = False
        self._step = 0
        self._attempt = 0
        self._activity: Activity | None = None  # None while no worker gets anywhere
        self._since = 0.0
        self._turn = 0  # each change of course cancels what was due before it
        self._done = 0.0
        self._speed = 1.0
        self._asked_to_save = False

    @property
    def is_running(self) -> bool:
        return self._activity is not None

    def committed_steps(self) -> tuple[int, ...]:
        return tuple(self._checkpoints)

    def start(self, order: Start) -> None:
        self._attempt, self._asked_to_save = order.attempt, False
        self._speed = len(order.slices) / self._simulated.spec.slices
        self._done = 0 if order.resume_step is None else self._checkpoints[order.resume_step]
        compiles = not (order.precompiled or self._is_cached)
        self._prepare(
            [
                (Activity.STARTING, self._costs.worker_start),
                (Activity.COMPILING, self._costs.compile if compiles else 0),
                (Activity.RESTORING, self._costs.restore if order.resume_step is not None else 0),
            ]
        )

    def save(self) -> None:
        """Save now and train no further. A save that is under way serves."""
        self._asked_to_save = True
        if self._activity is Activity.PRODUCTIVE:
            self._begin_save()

    def stop(self) -> None:
        self._turn += 1
        self._activity = None

    def stall(self) -> None:
        """One worker is dead or stuck, so all wait on it. The core finds out later."""
        if self.is_running:
            # This only keeps the ledger true should the run end first; it sets off no recovery.
            working = events.Working(self._job, self._attempt, Activity.LOST, self._can_save)
            self.stop()
            self._tell(working)

    def hang(self) -> None:
        """One last step, from which the core's hang timer runs."""
        self._step += 1
        self._tell(events.Progressed(self._job, self._attempt, self._step, self._can_save))
        self.stall()

    @property
    def _can_save(self) -> bool:
        is_training = self._activity is Activity.PRODUCTIVE or self._activity is Activity.SAVING
        return is_training and self._profile.saves_on_request(self._simulated.spec)

    def _prepare(self, stages: list[tuple[Activity, float]]) -> None:
        if self._activity is Activity.COMPILING:
            self._is_cached = self._profile.caches_compiles
        while stages:
            activity, seconds = stages.pop(0)
            if seconds:
                self._do(activity, seconds, lambda: self._prepare(stages))
                return
        self._train()

    def _train(self) -> None:
        left = max(0, self._simulated.work - self._done) / self._speed
        interval = self._save_interval(self._job)
        if interval is not None and interval < left:
            self._do(Activity.PRODUCTIVE, interval, self._begin_save)
        else:
            self._do(Activity.PRODUCTIVE, left, self._complete)

    def _begin_save(self) -> None:
        self._done += (self._clock.now - self._since) * self._speed
        self._do(Activity.SAVING, self._costs.checkpoint, self._commit)

    def _commit(self) -> None:
        self._step += 1
        self._checkpoints = {self._step: self._done}
        self._tell(events.Saved(self._job, self._attempt, self._step))
        # The core may have answered with a Stop.
        if self.is_running and not self._asked_to_save:
            self._train()

    def _complete(self) -> None:
        self.stop()
        self._tell(events.Completed(self._job, self._attempt))

    def _do(self, activity: Activity, seconds: float, then: Callable[[], None]) -> None:
        self._turn += 1
        self._activity, self._since = activity, self._clock.now
        self._clock.after(seconds, self._continue, self._turn, then)
        self._tell(events.Working(self._job, self._attempt, activity, self._can_save))

    def _continue(self, turn: int, then: Callable[[], None]) -> None:
        if turn == self._turn:
            then()
