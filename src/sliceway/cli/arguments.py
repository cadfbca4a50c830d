"""The flags and help of the job commands. Each imports its module only when it runs, so help is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sliceway.api.errors import InputError
from sliceway.cli.commands.target import Target
from sliceway.cli.options import Kubeconfig, KubeContext, Namespace, Output
from sliceway.cli.terminal import Format


def _complete_job(ctx: typer.Context, incomplete: str) -> list[str]:
    from sliceway.cli.commands.lookup import complete_names

    kubeconfig = ctx.params.get("kubeconfig")
    target = Target(kubeconfig and Path(kubeconfig), ctx.params.get("context"), ctx.params.get("namespace"))
    return complete_names(target, incomplete)


_NAMING = "NAME, or NAMESPACE/NAME."
Job = Annotated[str, typer.Argument(metavar="JOB", help=_NAMING, autocompletion=_complete_job)]
Jobs = Annotated[list[str] | None, typer.Argument(metavar="JOB", help=_NAMING, autocompletion=_complete_job)]
Selector = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="LABELS", help="The jobs with these labels.")
]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return only once it has taken effect.")]
Contexts = Annotated[
    str | None,
    typer.Option("--contexts", metavar="A,B", help="Several clusters, by their kubeconfig contexts."),
]
Accelerator = Annotated[str | None, typer.Option(metavar="SLICE", help="One slice, such as v5e-16.")]


def submit(
    words: Annotated[list[str] | None, typer.Argument(metavar="FILE | -- COMMAND", hidden=True)] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="A manifest; - is standard input."),
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The job's name.")] = None,
    accelerator: Accelerator = None,
    slices: Annotated[int | None, typer.Option(metavar="N", help="How many slices.")] = None,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="The queue to wait in.")] = None,
    image: Annotated[str | None, typer.Option("--image", metavar="IMAGE", help="The workers' image.")] = None,
    workdir: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Ship this folder, less what .gitignore names, and run in it."),
    ] = None,
    variables: Annotated[
        list[str] | None,
        typer.Option("--env", "-e", metavar="NAME=VALUE", help="A variable for the workers."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="Any other field, as in spec.timeLimit=2h."),
    ] = None,
    framework: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose variables workers get: JAX, PyTorch or None.")
    ] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="JOB", help="A job, or an array, that must succeed first.")
    ] = None,
    array: Annotated[
        str | None,
        typer.Option(metavar="INDICES", help="One job for each SLICEWAY_ARRAY_INDEX, as in 0-9 or 1,3,7."),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Say when the job would start and what it would evict instead.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the job and print it instead.")] = False,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow",
            help="Show rank 0's output to the end. Exits 3 if the job fails, 4 if it is cancelled.",
        ),
    ] = False,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    contexts: Contexts = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Submit a MultisliceJob, or a job that `convert` takes, or make one from flags. Flags win over a file.

    With --contexts, the job goes to the cluster in which it would start first.

    \b
    sliceway submit job.yaml --slices 4
    sliceway submit --name first --accelerator v5e-16 --image IMAGE --workdir . -- python train.py
    """
    from sliceway.cli.submit.candidates import SubmitOptions
    from sliceway.cli.submit.command import Mode, run
    from sliceway.cli.workdir.packing import pack

    # The parser drops the `--`, so its place is known only from the process's own arguments.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    given = words or []
    bare = given[: max(0, len(given) - len(command))]
    if image and bare and not command and not Path(bare[0]).is_file() and bare[0] != "-":
        raise InputError("put `--` before the command, as in: --image IMAGE -- python train.py")
    options = SubmitOptions(
        [*(files or []), *bare],
        command,
        name,
        accelerator,
        slices,
        queue,
        image,
        variables or [],
        assignments or [],
        framework,
        after or [],
        array,
        None if workdir is None else pack(workdir),
    )
    target = Target(kubeconfig, context, namespace)
    raise typer.Exit(run(target, contexts, options, Mode(dry_run, estimate, follow, output)))


def jobs(
    everywhere: Everywhere = False,
    selector: Selector = None,
    active: Annotated[bool, typer.Option("--active", help="Leave out jobs that have ended.")] = False,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    contexts: Contexts = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List jobs, oldest first. -o wide adds each one's queue, and what it is doing or waiting for."""
    target = Target(kubeconfig, context, namespace)
    if contexts is None:
        from sliceway.cli.commands import jobs

        jobs.run(target, everywhere, selector, active, output)
    else:
        from sliceway.cli.clusters import listing

        listing.list_all_jobs(target, contexts, everywhere, selector, active, output)


def explain(
    job: Job,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say why a job waits, which jobs are in its way and what would let it start; or where it runs, how
    each attempt ended and what that cost."""
    from sliceway.cli.commands import explain

    explain.run(Target(kubeconfig, context, namespace), job, output)


def logs(
    job: Job,
    ranks: Annotated[
        list[str] | None,
        typer.Option("--rank", "-r", metavar="RANKS", help="Such as 3, 0-7,12 or all. By default, 0."),
    ] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only this attempt.")] = None,
    only_compile: Annotated[bool, typer.Option("--compile", help="Only the compile pods.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job has ended.")] = False,
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=10**9, help="Only each worker's last N lines.")
    ] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Begin each line with its time.")] = False,
    folder: Annotated[
        str | None,
        typer.Option(
            "--dir", metavar="PATH", help="Where logs.dir is from here. It works for a deleted job."
        ),
    ] = None,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a job's output, across its attempts and replaced pods.

    Terminal escapes are spelled out. -o json gives one object for each line, with its exact text.
    """
    from sliceway.cli.commands import logs

    if only_compile and (ranks or attempt):
        raise InputError("a compile pod has no rank and no attempt; leave out --compile or the others")
    if output is Format.YAML:
        raise InputError("logs prints lines, so it goes with -o json but not -o yaml")
    if follow and attempt:
        raise InputError("--follow goes on across attempts; leave out --attempt")
    options = logs.LogOptions(
        ranks=() if only_compile else logs.parse_ranks(ranks or ["0"]),
        compile_pods=not (ranks or attempt),
        attempt=attempt,
        follow=follow,
        tail=tail,
        timestamps=timestamps,
        folder=folder,
        as_json=output is Format.JSON,
    )
    logs.run(Target(kubeconfig, context, namespace), job, options)


def execute(
    job: Job,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="By default, a shell.")
    ] = None,
    rank: Annotated[int, typer.Option("--rank", "-r", metavar="N", min=0, help="Whose container.")] = 0,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a command or a shell in the container of one rank, and exit with its code."""
    from sliceway.cli.commands import execute

    raise typer.Exit(execute.run(Target(kubeconfig, context, namespace), job, rank, command or []))


def suspend(
    jobs: Jobs = None,
    selector: Selector = None,
    wait: Wait = False,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Have jobs save and give up their chips, until they are resumed."""
    from sliceway.cli.commands import control

    control.run(Target(kubeconfig, context, namespace), control.SUSPEND, jobs or [], selector, wait, output)


def resume(
    jobs: Jobs = None,
    selector: Selector = None,
    wait: Wait = False,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Put suspended jobs back in line."""
    from sliceway.cli.commands import control

    control.run(Target(kubeconfig, context, namespace), control.RESUME, jobs or [], selector, wait, output)


def cancel(
    jobs: Jobs = None,
    selector: Selector = None,
    wait: Wait = False,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """End jobs for good. Their records and logs stay until they are deleted."""
    from sliceway.cli.commands import control

    control.run(Target(kubeconfig, context, namespace), control.CANCEL, jobs or [], selector, wait, output)


def move(
    job: Job,
    to: Annotated[
        str, typer.Option("--to", metavar="CONTEXT", help="The other cluster's kubeconfig context.")
    ],
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Have a job save, cancel it here, and create it in another cluster on the same checkpoint folder.

    If the command is interrupted, run it again. The job can never run in both clusters.
    """
    from sliceway.cli.clusters import move

    move.run(Target(kubeconfig, context, namespace), job, to, output)


def fleet(
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    contexts: Contexts = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show the chips, who holds them, the hosts that cannot be used, and the queues.

    -o wide lists every domain of a big fleet too.
    """
    target = Target(kubeconfig, context, namespace)
    if contexts is None:
        from sliceway.cli.commands import fleet

        fleet.run(target, output)
    else:
        from sliceway.cli.clusters import listing

        listing.show_all_fleets(target, contexts, output)


def goodput(
    jobs: Jobs = None,
    everywhere: Everywhere = False,
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show how much of jobs' time became training progress that was kept, and where the rest went."""
    from sliceway.cli.commands import goodput

    goodput.run(Target(kubeconfig, context, namespace), jobs or [], everywhere, output)


def snapshot(
    output: Output = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the cluster's fleet, queues and jobs as a scenario, to try a change before making it.

    \b
    sliceway snapshot > now.yaml
    sliceway simulate now.yaml --set fleet.0.count=16
    """
    from sliceway.cli.commands import snapshot

    snapshot.run(Target(kubeconfig, context, namespace), output)


def convert(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A manifest; - is standard input.")],
    accelerator: Accelerator = None,
    output: Output = None,
) -> None:
    """Print a file's jobs as MultisliceJobs, its Kueue queues as Queues, and its other objects as they are.

    It takes JobSets, RayJobs, PyTorchJobs, Indexed Jobs, ClusterQueues and Cohorts. Whatever cannot be
    carried over is named on standard error. It needs no cluster. Give --accelerator where the pods' node
    selectors, or a ResourceFlavor's labels, do not say which they run on.
    """
    from sliceway.cli.commands import convert

    convert.run(file, accelerator, output)
