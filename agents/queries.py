"""Named SQL for the statements on the path of every step and run.

A `Write` is combined with others into one statement by `execute_writes`. A step commits as
`UPDATE_COUNTERS` or `LOCK_RUN_IF_POLICY_UNCHANGED`, then its billing writes, then `INSERT_STEP`.
"""

from accounts.models import Organization, Project
from agents.models import Agent, AgentVersion, KillSwitch, Run
from agents.models.runs import LARGE_RUN_FIELDS
from common.db.statements import ModelQuery
from content.models import Event

# Admission

SELECT_AGENT_FOR_JOB = ModelQuery(
    """
    SELECT {columns} FROM agents_agent agent
    JOIN agents_agentversion version ON version.id = agent.version_id
    JOIN accounts_project project ON project.id = agent.project_id
    JOIN accounts_organization organization ON organization.id = project.organization_id
    WHERE agent.id = %(agent_id)s
    """,
    agent=Agent,
    version=AgentVersion,
    project=Project,
    organization=Organization,
    defer=["version.prompt", "version.code"],
)

LOCK_ADMISSION = "SELECT pg_advisory_xact_lock(%(key)s::bigint)"

SELECT_KILL_SWITCHES = ModelQuery(
    """
    SELECT {columns} FROM agents_killswitch switch
    WHERE organization_id = %(organization_id)s OR organization_id IS NULL
    """,
    switch=KillSwitch,
)

# The runs that a trigger for each agent and subject can coalesce into. A scheduled trigger has an
# empty subject.
LOCK_COALESCING_RUNS = ModelQuery(
    """
    SELECT {columns} FROM agents_run run WHERE id = ANY(ARRAY(
        SELECT candidate.id
        FROM unnest(%(agent_ids)s::uuid[], %(subjects)s::text[]) given (agent_id, subject),
        LATERAL (
            SELECT id FROM agents_run
            WHERE given.subject = '' AND agent_id = given.agent_id AND trigger = 'schedule'
                AND status = 'queued'
            UNION ALL
            SELECT id FROM agents_run
            WHERE agent_id = given.agent_id AND subject = given.subject AND subject <> ''
                AND queue_state <> '' AND started_at IS NULL
            OFFSET 0
        ) candidate
    )) AND started_at IS NULL AND finished_at IS NULL AND origin_id IS NULL
    ORDER BY id FOR NO KEY UPDATE
    """,
    run=Run,
    defer=[f"run.{name}" for name in LARGE_RUN_FIELDS],
)

# Queues. Each statement reads an index of `Run`, and repeats its condition or expression.
# None tests `status` for equality, because an index on it would scan a long queue.

_IS_PENDING = """CASE
    WHEN NOT has_permit AND queue_state IN ('', 'admitted') AND status = 'queued' THEN due_at
END <= %(now)s"""
_HAS_ENDED_WITH_STATE = "CASE WHEN queue_state <> '' THEN finished_at END IS NOT NULL"
# An index scan is ordered by `due_at` only within one state, so each state is read separately.
_DUE_STATES = "unnest(ARRAY['resuming', 'ready']) state"
_IS_DUE_IN_QUEUE = """
    queue_state = state AND queue_state IN ('ready', 'resuming') AND due_at <= %(now)s
    AND finished_at IS NULL
"""
_IS_UNFINISHED_OF_SUBJECT = """
    agent_id = given.agent_id AND subject = given.subject AND subject <> '' AND queue_state <> ''
    AND finished_at IS NULL
"""
_GIVEN_SUBJECTS = """
    unnest(%(agent_ids)s::uuid[], %(subjects)s::text[], %(limits)s::int[])
    given (agent_id, subject, max_count)
"""
_SUBJECT_HOLDER_COUNT = f"""(
    SELECT count(*) FROM agents_run
    WHERE {_IS_UNFINISHED_OF_SUBJECT} AND queue_state IN ('admitted', 'ready', 'resuming')
)"""

SELECT_AGENT_QUEUES = """
    SELECT agent.id, version.max_concurrent_runs, version.max_concurrent_runs_per_subject,
        version.overflow, agent.archived_at IS NOT NULL,
        queue.length, queue.last_granted_at, queue.subject_limit, queue.is_stale
    FROM agents_agent agent
    JOIN agents_agentversion version ON version.id = agent.version_id
    LEFT JOIN agents_runqueue queue ON queue.agent_id = agent.id
    WHERE agent.id = ANY(%(agent_ids)s::uuid[])
"""

SELECT_NONEMPTY_QUEUES = """
    SELECT agent_id FROM agents_runqueue WHERE organization_id = %(organization_id)s AND length > 0
"""

SELECT_ORGANIZATIONS_WITH_QUEUES = f"""
    SELECT organization_id FROM agents_runqueue WHERE length > 0
    UNION SELECT organization_id FROM agents_run WHERE {_IS_PENDING}
    UNION SELECT organization_id FROM agents_run WHERE {_HAS_ENDED_WITH_STATE}
"""

HAS_RUNS_WITHOUT_PERMIT = f"""
    SELECT EXISTS ({SELECT_NONEMPTY_QUEUES}) OR EXISTS (
        SELECT FROM agents_run WHERE organization_id = %(organization_id)s AND {_IS_PENDING}
    )
"""

# For each agent, its permits, and those of them that count toward its own limit.
COUNT_PERMITS = """
    SELECT agent_id, count(*), count(*) FILTER (WHERE replay_of_id IS NULL) FROM agents_run
    WHERE organization_id = %(organization_id)s AND has_permit GROUP BY 1
"""

# The runs that would take a free permit now. A new trigger must not overtake them.
COUNT_RESERVED_PERMITS = f"""
    SELECT count(*) FROM (
        SELECT FROM agents_run WHERE organization_id = %(organization_id)s AND {_IS_PENDING}
        UNION ALL
        SELECT FROM agents_runqueue queue
        JOIN agents_agent agent ON agent.id = queue.agent_id
        JOIN agents_agentversion version ON version.id = agent.version_id,
        {_DUE_STATES}, LATERAL (
            SELECT FROM agents_run WHERE agent_id = queue.agent_id AND {_IS_DUE_IN_QUEUE}
            ORDER BY due_at
            LIMIT greatest(0, least(%(limit)s::bigint, version.max_concurrent_runs - (
                SELECT count(*) FROM agents_run
                WHERE organization_id = queue.organization_id AND agent_id = queue.agent_id
                    AND has_permit
            )))
        ) head
        WHERE queue.organization_id = %(organization_id)s AND queue.length > 0
        LIMIT %(limit)s
    ) reserved
"""

COUNT_AGENT_DUE_RUNS = f"""
    SELECT (
        SELECT count(*) FROM agents_run
        WHERE organization_id = %(organization_id)s AND agent_id = %(agent_id)s AND has_permit
            AND replay_of_id IS NULL
    ), count(*) FROM (
        SELECT FROM agents_run
        WHERE organization_id = %(organization_id)s AND agent_id = %(agent_id)s AND {_IS_PENDING}
        UNION ALL
        SELECT FROM {_DUE_STATES}, LATERAL (
            SELECT FROM agents_run WHERE agent_id = %(agent_id)s AND {_IS_DUE_IN_QUEUE}
            ORDER BY due_at LIMIT %(limit)s
        ) head
        LIMIT %(limit)s
    ) due
"""

COUNT_SUBJECT_RUNS = f"""
    SELECT agent_id, subject, CASE
        WHEN (
            SELECT true FROM agents_run
            WHERE {_IS_UNFINISHED_OF_SUBJECT} AND queue_state = 'blocked'
            ORDER BY created_at LIMIT 1
        ) THEN max_count
        ELSE least(max_count, {_SUBJECT_HOLDER_COUNT})
    END
    FROM {_GIVEN_SUBJECTS}
"""

SELECT_RUNS_TO_UNBLOCK = f"""
    SELECT next.id, given.agent_id, given.subject FROM {_GIVEN_SUBJECTS}, LATERAL (
        SELECT id FROM agents_run WHERE {_IS_UNFINISHED_OF_SUBJECT} AND queue_state = 'blocked'
        ORDER BY created_at LIMIT greatest(0, max_count - {_SUBJECT_HOLDER_COUNT})
    ) next
"""

# The runs whose state differs under the per-subject limit `limit`, which may be null.
SELECT_SUBJECT_STATE_CHANGES = """
    SELECT id, new_state FROM (
        SELECT id, queue_state, CASE
            WHEN row_number() OVER (
                PARTITION BY subject ORDER BY admitted_at IS NULL, created_at
            ) > %(limit)s::bigint THEN 'blocked' ELSE 'ready'
        END AS new_state
        FROM agents_run
        WHERE agent_id = %(agent_id)s AND subject <> '' AND queue_state <> ''
            AND finished_at IS NULL
    ) run
    WHERE queue_state IN ('blocked', 'ready') AND queue_state <> new_state
"""

UPDATE_QUEUE_STATES = """
    UPDATE agents_run SET queue_state = %(state)s, reason = %(reason)s WHERE id = ANY(ARRAY(
        SELECT id FROM agents_run WHERE id = ANY(%(run_ids)s::uuid[]) AND finished_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
"""

ENQUEUE_PENDING_RUNS = f"""
    WITH enqueued AS (
        UPDATE agents_run SET queue_state = 'resuming' WHERE id = ANY(ARRAY(
            SELECT id FROM agents_run WHERE organization_id = %(organization_id)s AND {_IS_PENDING}
            FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING agent_id
    )
    SELECT agent_id, count(*) FROM enqueued GROUP BY 1
"""

SELECT_ENDED_QUEUE_RUNS = f"""
    SELECT id, agent_id, subject FROM agents_run
    WHERE organization_id = %(organization_id)s AND {_HAS_ENDED_WITH_STATE}
"""

CLEAR_QUEUE_STATES = """
    WITH ended AS MATERIALIZED (
        SELECT id, agent_id, queue_state FROM agents_run WHERE id = ANY(%(run_ids)s::uuid[])
        FOR NO KEY UPDATE SKIP LOCKED
    ), cleared AS (
        UPDATE agents_run SET queue_state = '' WHERE id = ANY(ARRAY(SELECT id FROM ended))
    )
    SELECT agent_id, queue_state FROM ended
"""

# The first due runs of each agent, resuming runs first, and whether this transaction locked each.
LOCK_QUEUE_HEADS = f"""
    SELECT given.agent_id, head.id, state, head.wait_count, EXISTS (
        SELECT FROM agents_run WHERE id = head.id AND finished_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    )
    FROM unnest(%(agent_ids)s::uuid[], %(limits)s::int[]) given (agent_id, max_count),
    {_DUE_STATES}, LATERAL (
        SELECT id, wait_count, due_at FROM agents_run
        WHERE agent_id = given.agent_id AND {_IS_DUE_IN_QUEUE}
        ORDER BY due_at LIMIT max_count
    ) head
    ORDER BY state = 'ready', head.due_at
"""

GRANT_PERMITS = """
    UPDATE agents_run SET has_permit = true,
        admitted_at = coalesce(admitted_at, greatest(%(now)s, created_at + interval '1 us')),
        reason = CASE queue_state WHEN 'ready' THEN '' ELSE reason END,
        queue_state = CASE subject WHEN '' THEN '' ELSE 'admitted' END
    WHERE id = ANY(%(run_ids)s::uuid[])
"""

# A run's 1-based position. Near the tail it is derived from the length, so that submitting a job
# does not count the whole queue. Ended runs are subtracted separately, to allow an index-only scan.
_IS_AHEAD = """
    agent_id = run.agent_id AND queue_state IN ('blocked', 'ready') AND due_at < run.due_at
"""
SELECT_QUEUE_POSITION = f"""
    SELECT run.queue_state, 1 + CASE
        WHEN run.queue_state = 'resuming' THEN (
            SELECT count(*) FROM agents_run WHERE agent_id = run.agent_id
                AND queue_state = 'resuming' AND due_at < run.due_at AND finished_at IS NULL
        )
        ELSE CASE WHEN behind.count < 200 THEN queue.length - behind.count - 1 ELSE
            (SELECT count(*) FROM agents_run WHERE {_IS_AHEAD})
            + (
                SELECT count(*) FROM agents_run
                WHERE agent_id = run.agent_id AND queue_state = 'resuming'
            )
        END - (
            SELECT count(*) FILTER (
                WHERE {_IS_AHEAD} OR agent_id = run.agent_id AND queue_state = 'resuming'
            )
            FROM agents_run WHERE organization_id = run.organization_id AND {_HAS_ENDED_WITH_STATE}
        )
    END
    FROM agents_run run JOIN agents_runqueue queue ON queue.agent_id = run.agent_id, LATERAL (
        SELECT count(*) FROM unnest(ARRAY['blocked', 'ready']) state, LATERAL (
            SELECT FROM agents_run
            WHERE agent_id = run.agent_id AND queue_state = state
                AND queue_state IN ('blocked', 'ready') AND due_at > run.due_at
            ORDER BY due_at LIMIT 200
        ) later
    ) behind
    WHERE run.id = %(run_id)s AND run.finished_at IS NULL
"""

# Attempts

# The earliest due run of the organization with the fewest running runs. A run with a permit
# is queued or running. Equality on `status` would allow an index scan of all nonterminal runs.
LOCK_NEXT_DUE_RUN = """
    SELECT run.id FROM agents_run run
    LEFT JOIN (
        SELECT organization_id, count(*) FROM agents_run
        WHERE has_permit AND status <> 'queued' GROUP BY 1
    ) running USING (organization_id)
    WHERE run.has_permit AND run.status <> 'running' AND run.due_at <= %(now)s AND (
        NOT %(is_near_capacity)s OR running.count IS NULL OR NOT EXISTS (
            SELECT FROM accounts_organization WHERE runtime_enabled AND id != run.organization_id
        )
    )
    ORDER BY coalesce(running.count, 0), run.due_at
    LIMIT 1 FOR NO KEY UPDATE OF run SKIP LOCKED
"""

LOCK_RUN = ModelQuery(
    """
    SELECT {columns} FROM agents_run run
    JOIN agents_agent agent ON agent.id = run.agent_id
    JOIN agents_agentversion version ON version.id = run.version_id
    WHERE run.id = %(run_id)s FOR NO KEY UPDATE OF run
    """,
    run=Run,
    agent=Agent,
    version=AgentVersion,
    defer=[f"run.{name}" for name in LARGE_RUN_FIELDS],
)

UPDATE_SANDBOX_START = """
    UPDATE agents_attempt SET sandbox_started_at = now()
    WHERE id = %(attempt_id)s AND ended_at IS NULL
"""

# The attempt count excludes a worker whose attempt has been superseded.
UPDATE_SANDBOX_IMAGE = """
    UPDATE agents_run SET sandbox_image = %(image)s
    WHERE id = %(run_id)s AND attempt_count = %(attempt_number)s
"""

# Fenced step commits

_HAS_FENCING_TOKEN = "run.id = %(run_id)s AND run.fencing_token_hash = %(fencing_token_hash)s"

# All state that can block the run, serialized as text that changes whenever any of it does.
_POLICY_SNAPSHOT = """(
    SELECT (
        account, plan, organization.runtime_enabled,
        ARRAY(
            SELECT id FROM agents_killswitch
            WHERE organization_id = organization.id OR organization_id IS NULL
        ),
        ARRAY(SELECT languagemodel_id FROM billing_plan_allowed_models WHERE plan_id = plan.id)
    )::text
    FROM accounts_organization organization
    LEFT JOIN billing_account account ON account.organization_id = organization.id
    LEFT JOIN billing_plan plan ON plan.id = account.plan_id
    WHERE organization.id = run.organization_id
)"""

SELECT_POLICY = f"SELECT {_POLICY_SNAPSHOT} FROM agents_run run WHERE {_HAS_FENCING_TOKEN}"

LOCK_RUN_AND_SELECT_POLICY = f"{SELECT_POLICY} FOR NO KEY UPDATE"

LOCK_OWNED_RUN = f"SELECT true FROM agents_run run WHERE {_HAS_FENCING_TOKEN} FOR NO KEY UPDATE"

LOCK_RUN_IF_POLICY_UNCHANGED = f"""
    SELECT FROM previous, agents_run run
    WHERE {_HAS_FENCING_TOKEN} AND {_POLICY_SNAPSHOT} = %(policy_snapshot)s
    FOR NO KEY UPDATE OF run
"""

UPDATE_COUNTERS = f"""
    UPDATE agents_run run
    SET tokens = %(tokens)s, credits = %(credits)s, tool_calls = %(tool_calls)s,
        iterations = %(iterations)s, crash_count = %(crash_count)s
    FROM previous WHERE {_HAS_FENCING_TOKEN} RETURNING id
"""

INSERT_STEP = """
    INSERT INTO agents_step (
        run_id, position, call, call_path, kind, name, digest,
        request, result, exchange, checkpoint,
        started_at, duration_ms, tokens, credits, reused
    )
    SELECT
        %(run_id)s, %(position)s, %(call)s, %(call_path)s, %(kind)s, %(name)s, %(digest)s,
        %(request)s, %(result)s, %(exchange)s, %(checkpoint)s,
        %(started_at)s, %(duration_ms)s, %(tokens)s, %(credits)s, %(reused)s
    FROM previous RETURNING id
"""

# The settled and reserved tokens of each run and its descendants. A settlement moves tokens from
# one sum to the other, so both must come from one statement.
SELECT_TOKEN_BUDGETS = """
    SELECT run.id, agent.name, version.max_tokens, run.tokens + coalesce(descendants.tokens, 0), (
        SELECT coalesce(sum(input_tokens + output_tokens), 0)
        FROM billing_tokenreservation reservation
        WHERE reservation.organization_id = run.organization_id
            AND (reservation.run_id = run.id OR run.id = ANY(reservation.ancestor_ids))
            AND reservation.id != %(excluded_id)s
    )
    FROM agents_run run
    JOIN agents_agent agent ON agent.id = run.agent_id
    JOIN agents_agentversion version ON version.id = run.version_id
    LEFT JOIN billing_descendanttotal descendants ON descendants.run_id = run.id
    WHERE run.id = ANY(%(run_ids)s::uuid[]) ORDER BY cardinality(run.ancestor_ids)
"""

# Event waits

SELECT_STREAM_HEADS = """
    SELECT project_id, head FROM content_stream WHERE project_id = ANY(%(project_ids)s::uuid[])
"""

LOCK_EVENT_WAITS = "SELECT pg_advisory_xact_lock(%(key)s::bigint)"

LOCK_EVENT_WAITS_SHARED = "SELECT pg_advisory_xact_lock_shared(%(key)s::bigint)"

SELECT_LAST_DELIVERED_NUMBER = """
    SELECT coalesce(max(event_number), 0) FROM agents_eventdelivery
    WHERE run_id = %(run_id)s AND filter_digest = %(filter_digest)s
"""

# A loose index scan, which reads one index entry for each distinct type.
SELECT_EVENT_TYPES = """
    WITH RECURSIVE types (name) AS (
        SELECT min(type) FROM content_event
        WHERE project_id = %(project_id)s AND type >= %(prefix)s
        UNION ALL
        SELECT (
            SELECT min(type) FROM content_event WHERE project_id = %(project_id)s AND type > name
        )
        FROM types WHERE starts_with(name, %(prefix)s)
    )
    SELECT name FROM types WHERE starts_with(name, %(prefix)s)
"""

# The oldest events that a run has received neither in a wait nor as a trigger. OFFSET 0 keeps each
# subquery an index lookup.
_AVAILABLE_EVENTS = """
    SELECT {{columns}} FROM unnest(%(types)s::text[]) types (name), LATERAL (
        SELECT * FROM content_event event
        WHERE project_id = %(project_id)s AND {condition}
            AND number > %(cursor)s AND number <= %(head)s
            AND target_agent_id IS NULL AND depth <= %(max_depth)s
            AND NOT EXISTS (
                SELECT FROM agents_eventdelivery
                WHERE event_id = event.id AND run_id = %(run_id)s OFFSET 0
            )
            AND %(origin_id)s::uuid IS DISTINCT FROM (
                SELECT run_id FROM agents_decision
                WHERE agent_id = %(agent_id)s AND event_id = event.id
            )
        ORDER BY {order} LIMIT %(page_size)s
    ) event
    ORDER BY event.number LIMIT %(page_size)s
"""

# With = in place of BETWEEN, the planner could take the order from the index of all events.
SELECT_EVENTS_BY_TYPE = ModelQuery(
    _AVAILABLE_EVENTS.format(condition="type BETWEEN name AND name", order="type, number"),
    event=Event,
)

SELECT_EVENTS_BY_SUBJECT = ModelQuery(
    _AVAILABLE_EVENTS.format(
        condition="type = name AND subject BETWEEN %(subject)s AND %(subject)s",
        order="subject, number",
    ),
    event=Event,
)

_OPEN_EVENT_WAITS = "agents_wait WHERE kind = 'event' AND resolved_at IS NULL AND event_key = key"

SELECT_USED_WAIT_KEYS = f"""
    SELECT key FROM unnest(%(keys)s::text[]) key, LATERAL (
        SELECT FROM {_OPEN_EVENT_WAITS} ORDER BY event_subject LIMIT 1
    ) wait
"""

SELECT_EVENT_WAITS = f"""
    SELECT id, run_id, event_filter, event_cursor, wake_at, event_key, event_subject FROM (
        SELECT wait.* FROM unnest(%(any_subject_keys)s::text[]) key, LATERAL (
            SELECT * FROM {_OPEN_EVENT_WAITS} AND event_subject IS NULL OFFSET 0
        ) wait
        UNION ALL
        SELECT wait.* FROM unnest(%(keys)s::text[], %(subjects)s::text[]) pair (key, subject),
        LATERAL (SELECT * FROM {_OPEN_EVENT_WAITS} AND event_subject = subject OFFSET 0) wait
    ) wait
"""

# Progress of running attempts. The batch updates skip locked rows instead of blocking.

_UNLOCKED_ATTEMPT_IDS = """
    SELECT id FROM agents_attempt WHERE id = ANY(%(attempt_ids)s::uuid[]) AND ended_at IS NULL
    FOR NO KEY UPDATE SKIP LOCKED
"""

UPDATE_HEARTBEATS = f"""
    UPDATE agents_attempt SET last_heartbeat_at = now() WHERE id IN ({_UNLOCKED_ATTEMPT_IDS})
"""

UPDATE_ACTIVITIES = f"""
    UPDATE agents_attempt SET activities = nullif(new.activities, 'null')
    FROM unnest(%(attempt_ids)s::uuid[], %(activities)s::text[]) new (attempt_id, activities)
    WHERE id = new.attempt_id AND id IN ({_UNLOCKED_ATTEMPT_IDS})
    RETURNING id
"""

# A snapshot is ignored if a later attempt has started, or if a newer snapshot is stored.
UPDATE_LOGS = """
    WITH unlocked AS (
        SELECT id FROM agents_run WHERE id = ANY(%(run_ids)s::uuid[]) FOR NO KEY UPDATE SKIP LOCKED
    ), saved AS (
        UPDATE agents_run run
        SET log = new.text, log_length = new.length, logged_call_count = new.call_count
        FROM unnest(
            %(run_ids)s::uuid[], %(attempt_numbers)s::bigint[], %(texts)s::text[],
            %(lengths)s::bigint[], %(call_counts)s::bigint[]
        ) new (id, attempt_number, text, length, call_count)
        JOIN unlocked USING (id)
        WHERE run.id = new.id AND run.attempt_count = new.attempt_number
            AND (run.log_length, run.logged_call_count) < (new.length, new.call_count)
            AND run.journal_removed_at IS NULL
    )
    SELECT id FROM unlocked
"""

# A fingerprint per run, which changes whenever the run has a new event to stream.
SELECT_RUN_FINGERPRINTS = """
    SELECT id, (
        status, wait_count, log_length,
        (SELECT (position, result IS NULL) FROM agents_step WHERE run_id = run.id
         ORDER BY position DESC LIMIT 1),
        (SELECT md5(activities) FROM agents_attempt WHERE run_id = run.id AND ended_at IS NULL)
    )::text
    FROM agents_run run WHERE id = ANY(%(run_ids)s::uuid[])
"""
