"""The AdmissionReview messages that the API server exchanges with a webhook."""

import base64
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec

from koordlet.api.errors import InputError, RefusedError
from koordlet.cluster.webhook.patches import json_patch
from koordlet.model.manifests.objects import Json


class AdmissionRequest(msgspec.Struct, rename="camel"):
    uid: str
    object: Json | None = None  # none for a deletion
    operation: str = "CREATE"
    namespace: str = ""
    old_object: Json | None = None
    dry_run: bool = False

    @property
    def subject(self) -> Json:
        if not (obj := self.object or self.old_object):
            raise InputError("request.object: missing")
        return obj


class AdmissionReview(msgspec.Struct):
    request: AdmissionRequest


@dataclass(slots=True)
class AdmissionAnswer:
    changed: Json | None = None
    warnings: list[str] = field(default_factory=list)  # kubectl prints them


def reviewer(
    hook: Callable[[AdmissionRequest], Awaitable[AdmissionAnswer]],
) -> Callable[[AdmissionReview], Awaitable[Json]]:
    """Wrap a hook so that it answers an AdmissionReview, with a JSON patch or a refusal."""

    async def review(message: AdmissionReview) -> Json:
        request = message.request
        try:
            answer = await hook(request)
        except (InputError, RefusedError) as error:
            status = {"code": HTTPStatus.FORBIDDEN, "message": str(error)}
            response: Json = {"allowed": False, "status": status}
        else:
            response = {"allowed": True, "warnings": answer.warnings}
            if steps := list(json_patch(request.subject, answer.changed or request.subject)):
                patch = base64.b64encode(msgspec.json.encode(steps)).decode()
                response |= {"patchType": "JSONPatch", "patch": patch}
        type_meta = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return type_meta | {"response": response | {"uid": request.uid}}

    return review
