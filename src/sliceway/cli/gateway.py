"""`sliceway gateway`.

It answers GET /healthz without a token. Its own account needs one right, to `list` multislicejobs in all
namespaces, so that it can tell which uploads are still needed. Run one replica for each uploads volume.
"""

from pathlib import Path
from typing import Annotated

import typer

from sliceway.cli.options import Kubeconfig, KubeContext


def gateway(
    template: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="A MultisliceJob that gives submissions their defaults: image, volumes and the rest. "
            "It needs no name, accelerator or command.",
        ),
    ],
    uploads: Annotated[Path, typer.Option(metavar="DIR", help="Where to keep uploads, on a lasting volume.")],
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:8265",
    address: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where pods reach the gateway, for uploads. Default: --listen."),
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve TLS with this chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    tls_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The authority that pods trust. Default: --tls-cert itself."),
    ] = None,
    max_upload: Annotated[str, typer.Option(metavar="SIZE", help="The largest upload.")] = "100Mi",
    max_stored: Annotated[
        str, typer.Option(metavar="SIZE", help="The most that one namespace's uploads may add up to.")
    ] = "2Gi",
    max_total: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="The most that all uploads may add up to. Default: 8 times --max-stored."
        ),
    ] = None,
    keep_uploads: Annotated[
        str, typer.Option(metavar="DURATION", help="How long an upload outlives its last use.")
    ] = "10m",
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    from sliceway.gateway import process, settings

    per_namespace = settings.size("--max-stored", max_stored)
    chosen = settings.GatewaySettings(
        template=template,
        uploads=uploads,
        listen=settings.host_and_port(listen),
        address=address,
        tls=settings.tls(tls_cert, tls_key, tls_ca),
        max_upload=settings.size("--max-upload", max_upload),
        max_stored=per_namespace,
        max_total=settings.total_size(max_total, per_namespace),
        keep_uploads=settings.duration("--keep-uploads", keep_uploads),
    )
    process.run(chosen, kubeconfig, context)
