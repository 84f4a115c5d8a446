from common.api.routing import Router
from content.api.documents import DocumentViewSet
from content.api.facts import FactViewSet
from content.api.media import MediaViewSet

router = Router()
router.register("documents", DocumentViewSet, "document")
router.register("media", MediaViewSet, "media")
router.register("facts", FactViewSet, "fact")

urlpatterns = router.urls
