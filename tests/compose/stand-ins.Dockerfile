# Stand-ins for the official images, from Debian's packages, for machines with no image registry.
FROM corral-sandbox:1 AS python
RUN apt-get update && apt-get install --yes --no-install-recommends libzstd1 libgdbm-compat4
COPY python /usr/local
RUN ldconfig
COPY ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt

FROM python AS servers
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql redis-server

FROM servers AS redis
RUN install --directory --owner redis /data
USER redis

FROM servers AS postgres
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data
RUN install --directory --owner postgres --mode 700 $PGDATA
USER postgres
ENTRYPOINT ["sh", "-ec", "if [ ! -e $PGDATA/PG_VERSION ]; then \
    initdb --username=$POSTGRES_USER --auth=trust --encoding=UTF8 --locale=C.UTF-8; \
    echo CREATE DATABASE $POSTGRES_USER | postgres --single postgres; fi; exec \"$@\"", "-"]
