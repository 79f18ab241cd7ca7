"""All that the webhook changes in a new pod."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from koordlet.cluster.gang.spec import with_gate
from koordlet.cluster.quota.directory import QuotaDirectory
from koordlet.cluster.quota.profiles import QuotaProfile, kept_to_its_tree
from koordlet.cluster.webhook import profiles, resources, routing, translation
from koordlet.cluster.webhook.namespace_rules import NamespaceRule
from koordlet.model.manifests.objects import Json


@dataclass(frozen=True, slots=True)
class PodMutator:
    scheduler: str
    colocation_profiles: Iterable[profiles.ColocationProfile]
    priority_classes: Mapping[str, profiles.PriorityClass]
    namespace_rules: Iterable[NamespaceRule]
    quotas: QuotaDirectory
    quota_profiles: Iterable[QuotaProfile]
    has_pod_groups: bool
    draw_percent: Callable[[], int]

    def mutate(
        self, pod: Json, namespace: str, namespace_labels: Mapping[str, str]
    ) -> tuple[Json, list[str]]:
        """Return the pod to admit, and warnings for its owner. Raises RefusedError."""
        matched = profiles.matching(
            self.colocation_profiles, pod, namespace_labels, self.draw_percent
        )
        for profile in matched:
            pod = profiles.applied(profile, pod, self.priority_classes)
        warnings: list[str] = []
        if matched and not any(profile.keeps_resources for profile in matched):
            rules = (rule for rule in self.namespace_rules if rule.namespace == namespace)
            pod, warnings = translation.translate(pod, rules)
        pod = kept_to_its_tree(pod, namespace, self.quotas, self.quota_profiles)
        pod = routing.routed(pod, self.scheduler)
        pod = with_gate(pod, self.scheduler, has_pod_groups=self.has_pod_groups)
        return resources.with_listed_amounts(resources.with_usual_devices(pod)), warnings
