"""The core's one internal error."""


class JobError(Exception):
    """A bug was hit while working for this job. The state is unsound: rebuild it, perhaps without the job."""

    def __init__(self, job: str) -> None:
        super().__init__(f"the scheduler failed on the job {job}")
        self.job = job
