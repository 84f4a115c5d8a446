from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "agents"

    def ready(self) -> None:
        from agents.runs.children import propagate_after_commit
        from agents.runs.finalization import propagation_needed
        from agents.runs.wakeups import wake_consumer
        from content.actions.events import events_emitted

        events_emitted.connect(wake_consumer)
        propagation_needed.connect(propagate_after_commit)
