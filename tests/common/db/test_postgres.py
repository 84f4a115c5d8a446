from django.db import connection

from accounts.models import User


def test_first_query_after_restart_succeeds_with_full_pool(services):
    connection.close()
    pool = connection.pool
    for pooled_connection in [pool.getconn() for _ in range(pool.max_size)]:
        pool.putconn(pooled_connection)

    services.postgres.stop()
    services.postgres.start()

    assert User.objects.count() == 0
