"""A JobSet's two layers of failure policy, as one list of recovery rules.

In a JobSet, the Job's `podFailurePolicy` judges a pod's failure, and the JobSet's rules judge the Job's.
A Job by itself is the case with an empty policy above it.
"""

from sliceway.api.job import MAX_RESTARTS
from sliceway.convert.draft import Draft, Json
from sliceway.convert.sources import FailurePolicy, JobSpec, PodFailureRule

_ACTIONS = {
    "FailJobSet": "Fail",
    "RestartJobSet": "Restart",
    "RestartJob": "Restart",
    "RestartJobSetAndIgnoreMaxRestarts": "RestartUncounted",
    "RestartJobAndIgnoreMaxRestarts": "RestartUncounted",
}


def recovery(draft: Draft, policy: FailurePolicy, job: JobSpec, replicated_name: str = "") -> Json:
    """Returns `spec.recovery`. Each exit code gets the action that the two layers together gave it."""
    retries = 0 if policy.restart_strategy == "InPlaceRestart" else job.backoff_limit
    most = min(policy.max_restarts or retries, MAX_RESTARTS)
    if retries:
        draft.note(
            f"backoffLimit ({retries}) retried pods one by one; now any failure restarts the whole gang, "
            f"at most {most} times"
        )
    draft.note_unread("spec.failurePolicy", policy)
    for index, rule in enumerate(policy.rules):
        if rule.on_job_failure_message_patterns:
            draft.note(f"spec.failurePolicy.rules[{index}] is not carried: rules match only exit codes")
        elif rule.action in ("RestartJob", "RestartJobAndIgnoreMaxRestarts"):
            draft.note(f"spec.failurePolicy.rules[{index}]: {rule.action} now restarts the whole gang")

    def after_job_failure(reason: str) -> str:
        for rule in policy.rules:
            if (
                not rule.on_job_failure_message_patterns
                and reason in (rule.on_job_failure_reasons or [reason])
                and replicated_name in (rule.target_replicated_jobs or [replicated_name])
            ):
                return _ACTIONS[rule.action]
        return "Restart"

    otherwise = after_job_failure("BackoffLimitExceeded")
    if otherwise == "Fail" and retries:
        otherwise = "Restart"
        most = min(retries, MAX_RESTARTS)

    def action_of(rule: PodFailureRule) -> str:
        if rule.action != "FailJob":
            return "RestartUncounted" if rule.action == "Ignore" else otherwise
        action = after_job_failure("PodFailurePolicy")
        return "Fail" if action == "Restart" and not policy.max_restarts else action

    rules: list[Json] = []
    workers = ["", *(each["name"] for each in draft.workers)]
    for index, pod_rule in enumerate(job.pod_failure_policy.rules):
        codes = pod_rule.on_exit_codes
        action = action_of(pod_rule)
        on_disruption = [each.get("type") for each in pod_rule.on_pod_conditions] == ["DisruptionTarget"]
        if codes and codes.container_name in workers:
            rules.append(_rule(action, codes.operator, codes.values))
        elif codes:
            draft.note(f"podFailurePolicy.rules[{index}] is not carried: only workers decide the outcome")
        elif not (on_disruption and action == "RestartUncounted"):
            draft.note(
                f"podFailurePolicy.rules[{index}] is not carried: a disrupted gang always restarts, uncounted"
            )
    if otherwise != "Restart":
        rules.append(_rule(otherwise, "NotIn", [0]))
    return {"maxRestarts": most} | ({"rules": rules} if rules else {})


def _rule(action: str, operator: str, values: list[int]) -> Json:
    return {"action": action, "onExitCodes": {"operator": operator, "values": values}}
