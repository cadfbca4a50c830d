"""The cluster and the namespace that a command is about."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sliceway.api.errors import SlicewayError
from sliceway.cli.options import with_client

if TYPE_CHECKING:
    from sliceway.kube.client import Client

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Target:
    """The values of --kubeconfig, --context and --namespace."""

    kubeconfig: Path | None
    context: str | None
    namespace: str | None

    def run(self, work: Callable[["Client", str], Awaitable[T]]) -> T:
        """Calls `work` with a client and the namespace, and explains a refusal by the API server."""
        from sliceway.kube.errors import ApiError

        try:
            return with_client(
                self.kubeconfig, self.context, lambda client: work(client, self.namespace or client.namespace)
            )
        except ApiError as error:
            if error.status == 401:
                raise SlicewayError("the cluster does not accept your credentials; log in again") from None
            if error.status == 403:
                raise SlicewayError(f"{error}; ask an operator for that right, or try --namespace") from None
            raise
