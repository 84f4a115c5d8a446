"""The local stack: private Postgres and Redis, and the supervisor behind `corral up`."""
