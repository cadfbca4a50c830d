"""The Ray Jobs REST API, under /ray/NAMESPACE. Every call to Kubernetes here carries the caller's token.

The Ray client wants exactly 200 for success, exactly the keys that it knows in four of the replies, and
plain text for errors.
"""

import asyncio
import logging
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.gateway import output, records, submission
from sliceway.gateway.records import RayJob
from sliceway.gateway.refusal import Refusal
from sliceway.gateway.settings import GatewaySettings
from sliceway.gateway.uploads import NAMESPACE, URI_PREFIX, Uploads, named_in
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json

log = logging.getLogger(__name__)

# The release whose API this is. The Ray that runs a job is its image's.
_VERSION = {"version": "4", "ray_version": "2.61.0", "ray_commit": "sliceway", "session_name": "sliceway"}
# Its parts become variables of a container, and Linux allows each 128 KiB.
_LARGEST_SUBMISSION = 64 << 10
_SILENT_UPLOAD_SECONDS = 60.0
_HOW_TO_SIGN_IN = (
    "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to a Kubernetes token, "
    "such as the one that `kubectl create token SERVICE_ACCOUNT` prints"
)


class Routes:
    """The gateway's request handlers."""

    def __init__(self, settings: GatewaySettings, uploads: Uploads, client: Client) -> None:
        self._settings = settings
        self._uploads = uploads
        # Only this method of the client is kept, so that no route can use the gateway's own rights.
        self._with_token = client.with_token
        self._address = settings.address_for_pods()
        self._template = submission.load_template(settings.template)

    def application(self) -> web.Application:
        api = "/ray/{namespace}/api"
        application = web.Application(middlewares=[_in_plain_text], client_max_size=_LARGEST_SUBMISSION)
        application.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/uploads/{namespace}/{name}/{signature}", self._download),
                web.get(f"{api}/version", self._version),
                web.get(f"{api}/packages/gcs/{{name}}", self._has_package),
                web.put(f"{api}/packages/gcs/{{name}}", self._upload),
                web.post(f"{api}/jobs/", self._submit),
                web.get(f"{api}/jobs/", self._list),
                web.get(f"{api}/jobs/{{id}}", self._details),
                web.delete(f"{api}/jobs/{{id}}", self._delete),
                web.post(f"{api}/jobs/{{id}}/stop", self._stop),
                web.get(f"{api}/jobs/{{id}}/logs", self._logs),
                web.get(f"{api}/jobs/{{id}}/logs/tail", self._tail),
                web.get("/api/version", self._no_namespace),
                web.get("/ray/api/version", self._no_namespace),
            ]
        )
        return application

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _no_namespace(self, _: web.Request) -> web.Response:
        # The Ray CLI shows the reply to its first request only if the status is 403.
        raise Refusal(403, "the address names no namespace; end it with /ray/NAMESPACE")

    async def _version(self, request: web.Request) -> web.Response:
        await _may(*self._caller(request), "get")  # any answer proves the token
        return web.json_response(_VERSION)

    async def _has_package(self, request: web.Request) -> web.Response:
        namespace = await self._submitter(request)
        name = request.match_info["name"]
        if not self._uploads.touch(namespace, name):
            raise Refusal(404, f"namespace {namespace} has no upload {name}")
        return web.Response()

    async def _upload(self, request: web.Request) -> web.Response:
        namespace = await self._submitter(request)
        await self._uploads.store(
            namespace, request.match_info["name"], request.content_length, _body(request)
        )
        return web.Response()

    async def _download(self, request: web.Request) -> web.FileResponse:
        place = request.match_info
        return web.FileResponse(self._uploads.signed(place["namespace"], place["name"], place["signature"]))

    async def _submit(self, request: web.Request) -> web.Response:
        client, _ = self._caller(request)
        namespace = await self._submitter(request)
        try:
            asked = submission.read_request(await request.read())
        except web.HTTPRequestEntityTooLarge:
            most = _LARGEST_SUBMISSION >> 10
            raise Refusal(413, f"the entrypoint, runtime_env and metadata exceed {most} KiB") from None
        job = submission.manifest(self._current_template(), namespace, asked, self._links(namespace, asked))
        try:
            await client.create(paths.jobs(namespace), job, type=bytes)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            raise Refusal(
                409,
                f"the submission id {quoted(asked.submission_id)} is already used in namespace {namespace}; "
                "choose another, or remove that job with `ray job delete`",
            ) from None
        log.info("submitted %s/%s", namespace, job["metadata"]["name"])
        return web.json_response({"job_id": asked.submission_id, "submission_id": asked.submission_id})

    async def _list(self, request: web.Request) -> web.Response:
        return web.json_response([job.details() async for job in records.list_jobs(*self._caller(request))])

    async def _details(self, request: web.Request) -> web.Response:
        _, job = await self._job(request)
        return web.json_response(job.details())

    async def _stop(self, request: web.Request) -> web.Response:
        client, job = await self._job(request)
        if not job.ended:
            changes = {"metadata": {"uid": job.metadata.uid}, "spec": {"cancel": True}}
            await client.patch(_path(job), changes, type=bytes)
        return web.json_response({"stopped": not job.ended})

    async def _delete(self, request: web.Request) -> web.Response:
        client, job = await self._job(request)
        if not job.ended:
            raise Refusal(
                409,
                f"the job {quoted(job.submitted.id)} is {job.ray_status}; end it with `ray job stop` first",
            )
        await client.delete(_path(job), uid=job.metadata.uid)
        return web.json_response({"deleted": True})

    async def _logs(self, request: web.Request) -> web.Response:
        return web.json_response({"logs": await output.read_logs(*await self._job(request))})

    async def _tail(self, request: web.Request) -> web.WebSocketResponse:
        return await output.tail(request, *await self._job(request))

    def _caller(self, request: web.Request) -> tuple[Client, str]:
        namespace = request.match_info["namespace"]
        if not NAMESPACE.fullmatch(namespace):
            raise Refusal(403, f"{quoted(namespace)} is not a namespace; end the address with /ray/NAMESPACE")
        # The second header is Ray's way through a proxy that keeps the first for itself.
        header = request.headers.get("X-Ray-Authorization") or request.headers.get("Authorization", "")
        scheme, _, token = header.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            # For a 401 the Ray CLI hides our text, and advises a token of a kind that is no use here.
            raise Refusal(403, f"the request has no token. {_HOW_TO_SIGN_IN}")
        return self._with_token(token.strip()), namespace

    async def _submitter(self, request: web.Request) -> str:
        """Returns the namespace, if the caller may create jobs there. That right also covers uploads."""
        client, namespace = self._caller(request)
        if not await _may(client, namespace, "create"):
            raise Refusal(403, f"your token may not create {names.JOB_PLURAL} in namespace {namespace}")
        return namespace

    async def _job(self, request: web.Request) -> tuple[Client, RayJob]:
        client, namespace = self._caller(request)
        return client, await records.find(client, namespace, request.match_info["id"])

    def _links(self, namespace: str, asked: submission.Submission) -> Json | None:
        urls = {}
        for name in named_in(asked.runtime_env or {}):
            if not self._uploads.touch(namespace, name):
                raise Refusal(400, f"namespace {namespace} has no upload {name}; submit the folder itself")
            signature = self._uploads.signature(namespace, name)
            urls[URI_PREFIX + name] = f"{self._address}/uploads/{namespace}/{name}/{signature}"
        tls = self._settings.tls
        return {"urls": urls, "authority": tls.trusted() if tls else None} if urls else None

    def _current_template(self) -> Json:
        """An edited ConfigMap takes effect without a restart."""
        try:
            self._template = submission.load_template(self._settings.template)
        except InputError as error:
            log.warning("keeping the earlier template: %s", error)
        return self._template


@web.middleware
async def _in_plain_text(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return _plain_text(refusal.status, str(refusal))
    except InputError as error:
        return _plain_text(400, str(error))
    except ApiError as error:
        if error.status == 401:
            refused = "Kubernetes does not accept the token, which may have expired"
            return _plain_text(403, f"{refused}. {_HOW_TO_SIGN_IN}")
        return _plain_text(503 if error.transient else error.status, error.message)


def _plain_text(status: int, text: str) -> web.Response:
    return web.Response(
        status=status, body=text.encode(errors="replace"), content_type="text/plain", charset="utf-8"
    )


async def _may(client: Client, namespace: str, verb: str) -> bool:
    what = {"namespace": namespace, "verb": verb, "group": names.GROUP, "resource": names.JOB_PLURAL}
    path = paths.resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
    review = await client.create(path, {"spec": {"resourceAttributes": what}})
    return review["status"].get("allowed") is True


async def _body(request: web.Request) -> AsyncIterator[bytes]:
    """Yields the request's body. A stalled upload times out, which frees the room reserved for it."""
    try:
        while chunk := await asyncio.wait_for(request.content.readany(), _SILENT_UPLOAD_SECONDS):
            yield chunk
    except TimeoutError:
        raise Refusal(408, f"the upload was silent for {_SILENT_UPLOAD_SECONDS:.0f} s") from None


def _path(job: RayJob) -> str:
    return paths.jobs(job.metadata.namespace, job.metadata.name)
