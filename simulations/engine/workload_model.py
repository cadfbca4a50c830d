"""A job's modelled workers. They start, compile, restore, train and save, each at its cost.

They report to the core with the events that the controller sends, but not after every step: the first
`Progressed` of an attempt promises steady progress, and later ones only book time that was not training.
Of the copies to memory they report only those that the core may act on: the first, the last before a
stop, and the next one when a shrunken gang could grow.
"""

import math
from collections.abc import Callable, Collection, Sequence

from sliceway.scheduler import Activity, MemoryStep, Scheduler, SlicePhase, SliceView, actions, events
from sliceway.simulations.engine.baselines import PolicyProfile
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.engine.memory_model import CopySchedule, MemoryCheckpoint
from sliceway.simulations.engine.standby_model import StandbyModel
from sliceway.simulations.scenario.schema import CostsWithMemory
from sliceway.simulations.scenario.workload import SimulatedJob

_SAME_WORK = 1e-3  # seconds


class WorkloadModel:
    """One job's program, through all of its attempts. Work is counted in seconds at the job's full size."""

    def __init__(
        self,
        job: SimulatedJob,
        costs: CostsWithMemory,
        profile: PolicyProfile,
        clock: EventQueue,
        scheduler: Scheduler,
        tell: Callable[[events.AttemptEvent], None],
    ) -> None:
        self.spec = profile.adapt(job.spec)
        self.attempt = 0
        self.slices: tuple[SliceView, ...] = ()  # those of the last attempt
        self._work = job.work
        self._running_at = job.submit_at if job.running else None
        self._costs = costs
        self._profile = profile
        self._clock = clock
        self._scheduler = scheduler
        self._tell = tell
        self._can_save = profile.saves_on_request(self.spec)
        self._is_cached = False  # whether the compile cache has the program
        # Steps only put checkpoints in order, so each save counts as one step.
        self._step = 0
        self._checkpoints: dict[int, float] = {}  # the work that each step in storage holds
        self._in_memory: MemoryCheckpoint | None = None  # the newest that the core has been told of
        self._copies: CopySchedule | None = None
        self._reports_next_copy = False
        self._standby = StandbyModel(costs) if self.spec.standby else None
        self._done = 0.0
        self._next_save = math.inf  # the work at which it next saves to storage
        self._speed = 1.0
        self._asked_to_save = False
        # What the workers are doing, and since when. LOST means stalled, and None stopped.
        self._activity: Activity | None = None
        self._since = 0.0
        self._generation = 0  # raised at each change of activity, which cancels the timer of the last
        self._has_trained = False  # in this attempt
        self._overheads: list[tuple[Activity, float]] = []  # not reported yet

    @property
    def is_running(self) -> bool:
        return self._activity is not None and self._activity is not Activity.LOST

    @property
    def has_started_before(self) -> bool:
        """Whether this is the moment at which the scenario finds it training."""
        return self._clock.now == self._running_at

    def pods_ready(self, slices: Sequence[SliceView]) -> None:
        if self._standby:
            self._standby.pods_ready(slices, self._has_trained and self.is_running, self._clock.now)
        if self._copies:
            self._spares_changed()

    def release(self, slices: Sequence[SliceView]) -> None:
        if self._standby:
            self._standby.release(slices)
        if self._in_memory and not self._profile.keeps_memory_on_nodes:
            self._in_memory.release(slices)
        if self._copies:
            self._spares_changed()

    def list_checkpoints(
        self, attempt: int, failed_since: Callable[[float], Collection[str]]
    ) -> events.CheckpointsListed:
        """`failed_since` gives the hosts that have died since a time."""
        name = self.spec.name
        memory: tuple[MemoryStep, ...] = ()
        if self._in_memory and (job := self._scheduler.job(name, self._clock.now)):
            ready_spares = sum(spare.phase is SlicePhase.READY for spare in job.spares)
            size = min(len(job.slices) + ready_spares, self.spec.slices)  # a shrunken gang grows onto them
            memory = self._in_memory.whole_steps(size, failed_since(self._in_memory.since))
        return events.CheckpointsListed(name, attempt, tuple(self._checkpoints), memory=memory)

    def start(self, order: actions.Start) -> None:
        costs = self._costs
        self.attempt = order.attempt
        self.slices = order.slices
        self._speed = len(order.slices) / self.spec.slices
        self._asked_to_save = False
        self._has_trained = False
        self._overheads = []
        restore = self._resume(order)
        if self.spec.memory:
            self._copies = CopySchedule(self.spec.memory, costs, self._speed, self._done)
            self._reports_next_copy = self._in_memory is None
        start = self._standby.start(order.slices, self._clock.now) if self._standby else costs.worker_start
        compiles = not (order.precompiled or self._is_cached)
        stages = [
            (Activity.STARTING, start),
            (Activity.COMPILING, costs.compile if compiles else 0),
            (Activity.RESTORING, restore),
        ]
        self._start_up([] if self.has_started_before else stages)

    def save(self) -> None:
        """Saves as soon as it can, and trains no further. A save that is already under way is enough."""
        self._asked_to_save = True
        if self._activity is not Activity.PRODUCTIVE:
            return
        if self._copies:
            self._count_work()
            rest = min(self._copies.rest_of_step(self._done), max(0, self._work - self._done))
            self._train_for(rest / self._speed, self._begin_save)
        else:
            self._begin_save()

    def stop(self) -> None:
        self._halt(None)

    def stall(self) -> None:
        """One worker is dead, so the others wait for it. The core finds out later."""
        if self.is_running:
            self._halt(Activity.LOST)

    def hang(self) -> None:
        """Stalls after one last step, from which the core's hang timer runs."""
        self.stall()
        self._step += 1
        self._report(steady=False)

    def end_of_run(self) -> None:
        """Books a save or a stall that is under way, which the core would otherwise count as training."""
        if self._activity is Activity.LOST:
            self._overheads.append((Activity.LOST, self._clock.now - self._since))
        self.stop()

    def _resume(self, order: actions.Start) -> float:
        """Goes back to the state that the core chose, and returns the seconds that restoring it takes."""
        if order.memory_step is not None:
            assert self._in_memory is not None
            self._done = self._in_memory.work
            return self._costs.memory_restore
        self._in_memory = None  # agents discard their copies, so that two histories never mix
        if order.resume_step is None:
            self._done = 0
            return 0
        self._done = self._checkpoints[order.resume_step]
        return self._costs.restore

    def _start_up(self, stages: list[tuple[Activity, float]]) -> None:
        """Goes through the stages that take any time, and then trains."""
        if self._activity is Activity.COMPILING:
            self._is_cached = self._profile.caches_compiles or self.spec.caches_compiles
        while stages:
            activity, seconds = stages.pop(0)
            if seconds:
                self._overheads.append((activity, seconds))
                self._do(activity, seconds, lambda: self._start_up(stages))
                return
        now = self._clock.now
        self._has_trained = True
        if self._standby:
            self._standby.first_step(now)
        if copy := self._in_memory:
            # Every slice has now fetched the step that the attempt resumed from.
            self._in_memory = MemoryCheckpoint(copy.step, copy.work, self.slices, now)
        self._train()
        self._report()

    def _train(self) -> None:
        """Trains until the next save to storage, or until the work is done."""
        interval = self._scheduler.save_interval(self.spec.name, self._clock.now)
        if interval and self._copies:
            interval = self._copies.whole_steps(interval)
        self._train_until_save(interval)

    def _train_until_save(self, seconds: float | None) -> None:
        if self._copies:
            interval = self._scheduler.memory_interval(self.spec.name, self._clock.now)
            self._copies.set_interval(interval, self._done)
        left = max(0, self._work - self._done) / self._speed
        if seconds is not None and seconds < left:
            self._next_save = self._done + seconds * self._speed
            self._train_for(seconds, self._begin_save)
        else:
            self._next_save = math.inf
            self._train_for(left, self._complete)
        if self._reports_next_copy:
            self._await_next_copy()

    def _train_for(self, seconds: float, then: Callable[[], None]) -> None:
        slowdown = self._copies.slowdown if self._copies else 0
        self._do(Activity.PRODUCTIVE, seconds * (1 + slowdown), then)

    def _count_work(self) -> None:
        """Splits the time since training last began into work and the stalls of copies to memory."""
        seconds = self._clock.now - self._since
        self._since = self._clock.now
        if self._copies and self._copies.slowdown:
            training = seconds / (1 + self._copies.slowdown)
            self._overheads.append((Activity.SAVING, seconds - training))
            seconds = training
        self._done += seconds * self._speed

    def _begin_save(self) -> None:
        self._count_work()
        self._do(Activity.SAVING, self._costs.checkpoint, self._commit)
        if self._overheads:
            self._report()

    def _commit(self) -> None:
        self._step += 1
        self._checkpoints = {self._step: self._done}
        self._since = self._clock.now
        if self._copies:
            self._copies.pause(self._done)
        self._tell(events.Saved(self.spec.name, self.attempt, self._step, blocked=self._costs.checkpoint))
        # The core may have answered with a Stop.
        if self.is_running and not self._asked_to_save:
            self._train()

    def _complete(self) -> None:
        self.stop()
        self._tell(events.Completed(self.spec.name, self.attempt))

    def _halt(self, activity: Activity | None) -> None:
        """Ends the current activity early, and reports the time that it took from training."""
        now = self._clock.now
        was_training = self._has_trained and self.is_running
        if self._activity is Activity.PRODUCTIVE:
            self._count_work()
        elif self._activity is Activity.SAVING and now > self._since:
            self._overheads.append((Activity.SAVING, now - self._since))
        self._generation += 1
        self._activity = activity
        self._since = now
        if not self._has_trained:
            self._overheads = []  # the core books an unfinished start-up by itself
        elif was_training and self._copies:
            self._report_newest_copy(self._copies)
        elif self._overheads:
            self._report()

    def _spares_changed(self) -> None:
        """The core lets a shrunken gang grow right after a copy to memory, so it must hear of the next."""
        if self._speed < 1 and not self._reports_next_copy:
            self._reports_next_copy = True
            if self._activity is Activity.PRODUCTIVE:
                self._await_next_copy()

    def _await_next_copy(self) -> None:
        copies = self._copies
        assert copies is not None

        def sealed() -> None:
            self._reports_next_copy = False
            self._count_work()
            self._report_newest_copy(copies)
            if copies.is_auto and self._activity is Activity.PRODUCTIVE and not self._asked_to_save:
                # The core now knows what a copy costs, and may have chosen another interval.
                self._train_until_save(max(0, self._next_save - self._done) / self._speed)

        self._count_work()
        self._clock.after(copies.seconds_to_next_sealed(self._done), self._continue, self._generation, sealed)

    def _report_newest_copy(self, copies: CopySchedule) -> None:
        """Reports the time that copies have taken, and the newest of them if a restart could use it."""
        work = copies.newest_sealed(self._done)
        if work is None or work < max(self._checkpoints.values(), default=0) - _SAME_WORK:
            self._report()
            return
        stalled = sum(seconds for activity, seconds in self._overheads if activity is Activity.SAVING)
        # `interval: auto` learns from one copy's stall. The core books that one, so it is no overhead.
        blocked = copies.stall if copies.is_auto and stalled >= copies.stall else 0
        self._overheads = [(Activity.SAVING, stalled - blocked)]
        self._report()
        self._step += 1
        step = MemoryStep(self.attempt, self._step)
        self._in_memory = MemoryCheckpoint(step, work, self.slices, self._clock.now)
        lag = max(0, self._done - work) / self._speed
        self._tell(events.SavedInMemory(self.spec.name, self.attempt, self._step, lag, blocked))

    def _report(self, steady: bool = True) -> None:
        overheads = tuple(self._overheads)
        self._overheads = []
        can_save = self._can_save and self._has_trained
        self._tell(events.Progressed(self.spec.name, self.attempt, self._step, can_save, steady, overheads))

    def _do(self, activity: Activity, seconds: float, then: Callable[[], None]) -> None:
        self._generation += 1
        self._activity = activity
        self._since = self._clock.now
        self._clock.after(seconds, self._continue, self._generation, then)

    def _continue(self, generation: int, then: Callable[[], None]) -> None:
        if generation == self._generation:
            then()
