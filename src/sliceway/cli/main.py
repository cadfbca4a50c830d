"""The entry point. A command's module is imported only when it runs, so `--help` stays quick."""

import re
import sys
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from sliceway.api.errors import InputError, SlicewayError
from sliceway.cli import collector
from sliceway.words import as_text

# name -> ("module:attribute", one line of help). The attribute is a function or a typer.Typer.
COMMANDS: dict[str, tuple[str, str]] = {
    "submit": ("sliceway.cli.arguments:submit", "Submit a job, from a file or from flags."),
    "jobs": ("sliceway.cli.arguments:jobs", "List jobs."),
    "explain": ("sliceway.cli.arguments:explain", "Say why a job waits, or how its attempts went."),
    "logs": ("sliceway.cli.arguments:logs", "Print a job's output, across ranks and attempts."),
    "exec": ("sliceway.cli.arguments:execute", "Run a command or a shell in a job's worker."),
    "suspend": ("sliceway.cli.arguments:suspend", "Have jobs save and give up their chips."),
    "resume": ("sliceway.cli.arguments:resume", "Put suspended jobs back in line."),
    "cancel": ("sliceway.cli.arguments:cancel", "End jobs for good."),
    "move": ("sliceway.cli.arguments:move", "Have a job save, and go on in another cluster."),
    "fleet": ("sliceway.cli.arguments:fleet", "Show the chips, their holders and the queues."),
    "goodput": ("sliceway.cli.arguments:goodput", "Show where jobs' time went."),
    "usage": ("sliceway.cli.usage:usage", "Show the chip-hours that each team used."),
    "snapshot": ("sliceway.cli.arguments:snapshot", "Print the cluster as a scenario to simulate."),
    "convert": ("sliceway.cli.arguments:convert", "Convert other controllers' jobs, and Kueue's queues."),
    "dev": ("sliceway.cli.dev:app", "Run a cluster with stand-in nodes on this machine."),
    "demo": ("sliceway.cli.demo:demo", "Train a model on a throw-away cluster, and lose a host."),
    "shapes": ("sliceway.cli.shapes:shapes", "List accelerators and their legal slice shapes."),
    "dashboard": ("sliceway.cli.dashboard:dashboard", "Serve a live page of the fleet, queue and jobs."),
    "install": ("sliceway.cli.install:install", "Install Sliceway in a cluster, or upgrade it."),
    "doctor": ("sliceway.cli.doctor:doctor", "Check an installation, and how it reads the nodes."),
    "drain": ("sliceway.cli.drain:drain", "Have the gangs on a node or domain save and move."),
    "controller": ("sliceway.cli.controller:controller", "Run the controller."),
    "gateway": ("sliceway.cli.gateway:gateway", "Serve the Ray Jobs API, for `ray job submit`."),
    "simulate": ("sliceway.cli.simulate:simulate", "Run the scheduler on a scenario, in virtual time."),
}

# The headings of --help, with the commands that a newcomer needs first at the top.
GROUPS = {
    "Start here": ("demo", "submit", "jobs", "explain", "logs", "cancel"),
    "More for jobs": ("exec", "suspend", "resume", "move", "convert"),
    "See the cluster": ("fleet", "dashboard", "goodput", "usage", "shapes"),
    "Try things out": ("dev", "simulate", "snapshot"),
    "Operate a cluster": ("install", "doctor", "drain", "controller", "gateway"),
}

_KUBECTL_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")
_SHORT_FLAG_WITH_SIGN = re.compile(r"^(-[A-Za-z])=(?=.)")
_READING_THE_FLEET = ("fleet", "explain", "snapshot", "doctor", "drain")


class _LazyGroup(TyperGroup):
    """Lists its commands from the table, and loads only the one that was named."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary, short_help=summary))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for heading, commands in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), COMMANDS[name][1]) for name in commands])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """As with kubectl, its flags may come before the command too, and `-o=json` means `-o json`."""
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _KUBECTL_FLAGS:
            at += 1 if "=" in args[at] else 2
        if at < len(args):
            args = [args[at], *args[:at], *args[at + 1 :]]
        own = args.index("--") if "--" in args else len(args)
        args = [*(_SHORT_FLAG_WITH_SIGN.sub(r"\1", word) for word in args[:own]), *args[own:]]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _READING_THE_FLEET:
            # They are brief, and the collector would take a third of their time on a large fleet.
            ctx.with_resource(collector.paused())
        if args[0] in COMMANDS:
            with collector.paused():  # importing makes nothing to collect
                self.add_command(_load(args[0]), args[0])
        return super().resolve_command(ctx, args)


def _load(name: str) -> Any:
    target, summary = COMMANDS[name]
    module, attribute = target.split(":")
    command = getattr(import_module(module), attribute)
    holder = typer.Typer(rich_markup_mode=None)
    if isinstance(command, typer.Typer):
        holder.add_typer(command, name=name, no_args_is_help=True)
    else:
        holder.command(name)(command)
    loaded = typer.main.get_group(holder).commands[name]
    loaded.help = loaded.help or summary
    return loaded


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"sliceway {version('sliceway')}")
        raise typer.Exit


# Plain help: rich would double the start-up time, and read a user's [brackets] in errors as markup.
app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback()
def _sliceway(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run one training job across many accelerator slices, and keep it making progress."""


def _fail(error: SlicewayError, code: int) -> NoReturn:
    # A message may quote a file or a server, and must not be able to drive the terminal.
    print(f"error: {as_text(str(error))}", file=sys.stderr)
    sys.exit(code)


def main() -> None:
    try:
        app(prog_name="sliceway")
    except InputError as error:
        _fail(error, 2)
    except SlicewayError as error:
        _fail(error, 1)
    except KeyboardInterrupt:
        sys.exit(130)
