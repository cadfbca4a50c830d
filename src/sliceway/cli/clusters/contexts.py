"""Asking several kubeconfig contexts the same thing, side by side."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import print_err
from sliceway.kube.client import Client, Json, connect
from sliceway.kube.credentials import NoCredentials
from sliceway.words import as_line

T = TypeVar("T")

# A cluster that hangs must not hold up the answer about the others. A large fleet takes longer to read.
FIRST_REPLY_SECONDS = 5
WHOLE_REPLY_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Answers(Generic[T]):
    """Both are by context, in the order in which the contexts were named."""

    results: dict[str, T]
    errors: dict[str, str]

    def unreachable(self) -> list[Json]:
        """The contexts that gave no answer, as `-o json` lists them."""
        return [{"context": context, "error": error} for context, error in self.errors.items()]


def ask_all(target: Target, written: str, work: Callable[[Client, str], Awaitable[T]]) -> Answers[T]:
    """Calls `work` with each context's client and namespace, and warns of those that do not answer.

    Bad input, such as a context that the kubeconfig lacks, is an error. So is no answer at all.
    """
    contexts = _parse(target, written)
    results: dict[str, T] = {}
    errors: dict[str, str] = {}

    async def ask(context: str) -> None:
        try:
            client = await connect(target.kubeconfig, context)
        except NoCredentials as error:
            errors[context] = str(error)
            return
        async with client:
            try:
                await check_answers(client)
                async with asyncio.timeout(WHOLE_REPLY_SECONDS):
                    results[context] = await work(client, target.namespace or client.namespace)
            except TimeoutError:
                errors[context] = f"{client.server} did not finish its answer in {WHOLE_REPLY_SECONDS}s"
            except InputError:
                raise
            except SlicewayError as error:
                errors[context] = str(error)

    async def ask_each() -> None:
        await asyncio.gather(*map(ask, contexts))

    asyncio.run(ask_each())
    answers = Answers(
        {context: results[context] for context in contexts if context in results},
        {context: errors[context] for context in contexts if context in errors},
    )
    for context, error in answers.errors.items():
        print_err(f"warning: context {context} is left out: {as_line(error)}")
    if not results:
        raise SlicewayError(f"none of the contexts answered: {', '.join(contexts)}")
    return answers


async def check_answers(client: Client) -> None:
    """Raises SlicewayError within seconds if the API server is down or hangs."""
    try:
        async with asyncio.timeout(FIRST_REPLY_SECONDS):
            await client.get("/version")
    except TimeoutError:
        raise SlicewayError(
            f"the API server at {client.server} did not answer in {FIRST_REPLY_SECONDS}s"
        ) from None


def _parse(target: Target, written: str) -> list[str]:
    """Reads the value of --contexts."""
    if target.context:
        raise InputError("give --context or --contexts, not both")
    contexts = [each.strip() for each in written.split(",")]
    if not all(contexts):
        raise InputError(f"--contexts: {quoted(written)} must be names with commas between, as in east,west")
    return list(dict.fromkeys(contexts))
