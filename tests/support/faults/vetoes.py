"""Someone else's admission policy, which refuses changes to some objects."""

from contextlib import contextmanager

from tests.support.waiting import becomes

FROZEN = {"frozen": "true"}
WORDS = "it cannot be changed"
_GROUP = "/apis/admissionregistration.k8s.io/v1"
_PROBE = "/api/v1/namespaces/default/serviceaccounts"
_SPARED = """
    has(object.involvedObject) ? !object.involvedObject.name.startsWith('frozen')
    : request.operation == 'CREATE' || !('frozen' in oldObject.metadata.?labels.orValue({}))
"""


@contextmanager
def freezing(api):
    """Objects labelled FROZEN cannot be updated, and those named `frozen…` can have no Events."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*", "*/status"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE", "UPDATE"]}]},
        "validations": [{"expression": _SPARED, "reason": "Forbidden", "message": WORDS}],
    }
    specs = {
        f"{_GROUP}/validatingadmissionpolicies": policy,
        f"{_GROUP}/validatingadmissionpolicybindings": {
            "policyName": "frozen",
            "validationActions": ["Deny"],
        },
    }

    def is_in_force():
        answer = api.request("PATCH", f"{_PROBE}/probe?dryRun=All", {"secrets": []})
        return WORDS in answer.get("message", "")

    api.create(_PROBE, {"metadata": {"name": "probe", "labels": FROZEN}})
    try:
        for path, spec in specs.items():
            api.create(path, {"metadata": {"name": "frozen"}, "spec": spec})
        becomes(is_in_force, True, 30)
        yield
    finally:
        for path in specs:
            api.request("DELETE", f"{path}/frozen")
        becomes(is_in_force, False, 30)
        api.request("DELETE", f"{_PROBE}/probe")
