from common.api.routing import Router
from connections.api.connections import (
    BoundSecretViewSet,
    HttpEndpointViewSet,
    McpServerViewSet,
    McpToolViewSet,
)
from connections.api.hosts import EgressHostViewSet

router = Router()
router.register("endpoints", HttpEndpointViewSet, "endpoint")
router.register("mcp-servers", McpServerViewSet, "mcp-server")
router.register("mcp-tools", McpToolViewSet, "mcp-tool")
router.register("secrets", BoundSecretViewSet, "secret")
router.register("hosts", EgressHostViewSet, "host")

urlpatterns = router.urls
