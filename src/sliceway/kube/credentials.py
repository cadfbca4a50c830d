"""Where the API server is and who we are, by kubectl's rules."""

import ipaddress
import os
import shutil
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from sliceway.api.errors import InputError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# Token files are rotated in place, well before the old token expires.
_REREAD_SECONDS = 60.0


class NoCluster(InputError):
    """There is no kubeconfig at all, as opposed to a wrong one."""


class NoCredentials(InputError):
    """The kubeconfig is sound, but its plugin gave no credentials, as when a login has expired."""


@dataclass(frozen=True, slots=True)
class Credentials:
    """All that is needed to reach one API server, until `good_until`."""

    server: str
    namespace: str
    authorization: str | None
    tls_files: tuple[str | None, str | None, str | None]  # authority, certificate, key
    verify: bool
    server_name: str | None
    proxy: str | None
    good_until: float  # on the monotonic clock

    def tls(self, *, with_certificate: bool) -> ssl.SSLContext:
        authority, certificate, key = self.tls_files
        try:
            if self.verify:
                context = ssl.create_default_context(cafile=authority)
                # Many clusters' authorities lack extensions that Python 3.13 demands and kubectl does not.
                context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            else:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if certificate and with_certificate:
                context.load_cert_chain(certificate, key)
        except OSError as error:
            raise InputError(f"the certificates for {self.server} cannot be used: {error}") from error
        return context


def load(kubeconfig: str | Path | None, context: str | None) -> Credentials:
    """Blocks: it reads files and may run a credential plugin."""
    if kubeconfig and not Path(kubeconfig).expanduser().is_file():
        raise InputError(f"kubeconfig {kubeconfig} does not exist")
    search = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    found = any(Path(path).expanduser().is_file() for path in search.split(os.pathsep))
    if not found and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise NoCluster(
            f"no cluster is configured: {search} does not exist. Set KUBECONFIG or pass --kubeconfig; "
            "`sliceway dev up` starts a cluster on this machine"
        )

    # The loaders only set attributes on this, so the generated Configuration class is not needed.
    settings = SimpleNamespace(
        api_key={}, ssl_ca_cert=None, cert_file=None, key_file=None,
        verify_ssl=True, tls_server_name=None, proxy=None,
    )  # fmt: skip
    try:
        namespace, lifetime = _from_files(search, context, settings) if found else _from_pod(settings)
        server = settings.host
    except InputError:
        raise
    except Exception as error:  # the loaders raise whatever a malformed file leads them to
        source = f"kubeconfig {search}" if found else "this pod's service account"
        raise InputError(f"{source} cannot be used: {error}") from error

    return Credentials(
        server=server,
        namespace=namespace,
        # The only entry's key is "authorization" or "BearerToken", depending on the library's version.
        authorization=next(iter(settings.api_key.values()), "").strip() or None,
        tls_files=(settings.ssl_ca_cert, settings.cert_file, settings.key_file),
        verify=settings.verify_ssl,
        server_name=settings.tls_server_name,
        # Inside a pod the server is the cluster's own, and a proxy that a webhook injects is not for that.
        proxy=settings.proxy or (_proxy_from_environment(server) if found else None),
        good_until=time.monotonic() + lifetime,
    )


def _proxy_from_environment(server: str) -> str | None:
    """HTTPS_PROXY as kubectl reads it: never for loopback, and NO_PROXY may hold networks."""
    url = urlsplit(server)
    if not any(name.lower() == f"{url.scheme}_proxy" for name in os.environ):
        return None
    from urllib import request  # slow to import, and seldom needed

    proxy = request.getproxies().get(url.scheme)
    if not proxy or url.hostname == "localhost" or request.proxy_bypass(url.netloc):
        return None
    for network in ("127.0.0.0/8", "::1", *request.getproxies().get("no", "").split(",")):
        with suppress(ValueError):  # a name, which proxy_bypass has dealt with
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(
                network.strip(), strict=False
            ):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _from_files(search: str, context: str | None, settings: Any) -> tuple[str, float]:
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merged = KubeConfigMerger(search)
    # kubectl takes the first file's current context; the library would take the last.
    currents = (file.get("current-context") for file in merged.config_files.values())
    context = context or next(filter(None, currents), None)
    names = [entry["name"] for entry in merged.config.value["contexts"]]
    if context not in names:
        problem = f"has no context {context!r}" if context else "has no current context"
        raise InputError(f"kubeconfig {search} {problem}; pass --context with one of: {', '.join(names)}")

    loader = KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    user = (
        merged.config["users"].get_with_name(loader.current_context["context"].get("user"), safe=True)
        if "users" in merged.config
        else None
    )
    plugin = ((user and user.value.get("user")) or {}).get("exec")
    if plugin and os.sep not in plugin["command"] and not shutil.which(plugin["command"]):
        hint = " ".join(str(plugin.get("installHint") or "").split())
        raise NoCredentials(
            f"kubeconfig {search} needs the credential plugin {plugin['command']}, which is not on the PATH"
            + (hint and f". {hint}")
        )
    loader.load_and_set(settings)
    # The library logs why a plugin failed, and would go on with no credentials.
    if plugin and not settings.api_key and not settings.cert_file:
        raise NoCredentials(
            f"kubeconfig {search}: the credential plugin {plugin['command']} gave no credentials"
        )
    # Versions of the library up to 35 ignore proxy-url.
    cluster = merged.config["clusters"].get_with_name(loader.current_context["context"]["cluster"])
    settings.proxy = cluster["cluster"].safe_get("proxy-url")
    expiry = getattr(loader, "expiry", None)
    lifetime = max(5.0, expiry.timestamp() - time.time() - 30) if expiry else _REREAD_SECONDS
    return loader.current_context["context"].get("namespace") or "default", lifetime


def _from_pod(settings: Any) -> tuple[str, float]:
    from kubernetes.config import load_incluster_config

    load_incluster_config(settings, try_refresh_token=False)
    return _POD_NAMESPACE.read_text().strip(), _REREAD_SECONDS
