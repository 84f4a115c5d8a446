from common.api.routing import Router
from notifications.api.endpoints import NotificationEndpointViewSet

router = Router()
router.register("receivers", NotificationEndpointViewSet, "receiver")

urlpatterns = router.urls
