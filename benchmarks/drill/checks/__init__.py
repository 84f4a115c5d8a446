"""The drill's invariant checks.

Each check yields one message per violation. Its one-line docstring is printed in the report.
"""

from benchmarks.drill.checks import billing, cleanup, effects, limits, runs, triggers, workflows

CHECKS = (
    triggers.check_responses,
    triggers.check_decisions,
    runs.check_terminal_states,
    runs.check_results,
    runs.check_logs,
    effects.check_internal_effects,
    effects.check_external_calls,
    effects.check_charges,
    billing.check_billed_tokens,
    billing.check_lost_calls,
    billing.check_step_tokens,
    limits.check_admission_limits,
    limits.check_ceilings,
    workflows.check_call_paths,
    workflows.check_waits,
    workflows.check_agent_limits,
    workflows.check_subject_order,
    workflows.check_tree_ceilings,
    workflows.check_child_runs,
    cleanup.check_permits_and_reservations,
    cleanup.check_containers,
    cleanup.check_ledger_and_audit_trail,
)
