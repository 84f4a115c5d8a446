from common.api.routing import Router
from staff.api.kill_switches import StaffKillSwitchViewSet
from staff.api.organizations import MarginViewSet, StaffOrganizationViewSet, StaffPlanViewSet

router = Router()
router.register("staff/kill-switches", StaffKillSwitchViewSet, "staff-kill-switch")
router.register("staff/organizations", StaffOrganizationViewSet, "staff-organization")
router.register("staff/plans", StaffPlanViewSet, "staff-plan")
router.register("staff/margins", MarginViewSet, "staff-margin")

urlpatterns = router.urls
