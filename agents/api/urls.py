from agents.api.agents import AgentViewSet
from agents.api.catalog import AvailableModelViewSet, ToolViewSet
from agents.api.decisions import DecisionViewSet, DiagnosisViewSet, SkippedRunViewSet
from agents.api.events import CustomEventViewSet, ProjectEventViewSet
from agents.api.files import FileViewSet
from agents.api.interrupts import InterruptViewSet
from agents.api.kill_switches import KillSwitchViewSet
from agents.api.pauses import PauseViewSet
from agents.api.runs import ReplayViewSet, RunViewSet
from agents.api.sandboxes import SandboxProfileViewSet
from agents.api.state import StateViewSet
from agents.api.streams import StreamViewSet
from agents.api.triggers import ScheduleViewSet, SubscriptionViewSet
from agents.api.webhooks import WebhookViewSet
from common.api.routing import Router

router = Router()
router.register("agents", AgentViewSet, "agent")
router.register("agents", StateViewSet, "state")
router.register("runs", RunViewSet, "run")
router.register("runs", FileViewSet, "workspace")
router.register("runs", StreamViewSet, "stream")
router.register("replays", ReplayViewSet, "replay")
router.register("interrupts", InterruptViewSet, "interrupt")
router.register("projects/<uuid:project_id>/tools", ToolViewSet, "tool")
router.register("projects/<uuid:project_id>/models", AvailableModelViewSet, "model")
router.register("organizations", PauseViewSet, "spend")
router.register("kill-switches", KillSwitchViewSet, "kill-switch")
router.register("agents", DiagnosisViewSet, "diagnosis")
router.register("runs", SkippedRunViewSet, "skipped")
router.register("decisions", DecisionViewSet, "decision")
router.register("schedules", ScheduleViewSet, "schedule")
router.register("subscriptions", SubscriptionViewSet, "subscription")
router.register("events", CustomEventViewSet, "custom-event")
router.register("projects/<uuid:project_id>/events", ProjectEventViewSet, "event")
router.register("webhooks", WebhookViewSet, "webhook")
router.register("projects/<uuid:project_id>/sandbox-profiles", SandboxProfileViewSet, "profile")

urlpatterns = router.urls
