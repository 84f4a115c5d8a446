"""Shell commands with network access. The first connection makes the step an external call."""

from functools import partial

from django.db import Error as DatabaseError

from agents.models import Step
from agents.runs.started_calls import record_started_call
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.egress.policy import load_policy
from agents.runtime.egress.proxy import Proxy, format_denial
from agents.runtime.exceptions import AttemptStoppedError
from agents.runtime.external_steps import finish_call, start_call
from agents.runtime.handlers import Completed, Operation, Transaction
from common.outbound import OutboundBlockedError
from sandbox import Network

INTERRUPTED_MESSAGE = (
    "The run was interrupted during this command, after it had opened a network connection. Its "
    "remote outcome is unknown, and its workspace changes were rolled back. It was not repeated. "
    "Check its effects before you run it again."
)


class NetworkedCommand:
    def __init__(self, context: Context, step: Step) -> None:
        self._context, self._step = context, step
        self._has_started = False
        self._stop_error: Exception | None = None

    async def execute_command(self, activity: Activity) -> Completed | Transaction:
        context, step = self._context, self._step
        policy = load_policy(context.run)
        proxy = Proxy(policy, context.deadline, self._mark_started)
        network = Network(policy.environment, proxy.serve_tunnel)
        run_command = partial(
            context.sandbox.run_tool, step.name, step.request, activity.add_excerpt, network
        )
        result = await Operation(run_command, uses_sandbox=True)
        if error := self._stop_error or proxy.decryption_error:
            raise error

        result.pop("hosts", None)  # The guest is untrusted, so only the proxy sets this key.
        if any(proxy.host_summary.values()):
            result["hosts"] = proxy.host_summary
        if proxy.refused:
            # Over HTTPS, a client shows a denial's status code but not its body.
            refusals = "".join(format_denial(*refusal) for refusal in proxy.refused.items())
            result["stderr"] = f"{result.get('stderr', '')}{refusals}"
        return finish_call(step, result) if self._has_started else Completed(result, tool_calls=1)

    def _mark_started(self, authorities: list[str]) -> None:
        """Commit the started-call marker for `authorities`.

        This runs in a tunnel's thread, while the attempt's thread waits for the command.
        """
        interrupted_result = {
            "error": INTERRUPTED_MESSAGE,
            "hosts": {"reached": authorities, "refused": {}},
        }
        try:
            with self._context.fence.begin_work():
                if self._has_started:
                    record_started_call(self._step, interrupted_result)
                else:
                    start_call(self._context, self._step, interrupted_result)
        except (AttemptStoppedError, DatabaseError) as error:
            self._stop_error = error
            raise OutboundBlockedError("The run is stopping.") from None
        self._has_started = True
