from rest_framework.routers import SimpleRouter


class Router(SimpleRouter):
    """A router that uses `path()` syntax: `register("runs/<uuid:run_id>/steps", ...)`."""

    def __init__(self) -> None:
        super().__init__(use_regex_path=False)
