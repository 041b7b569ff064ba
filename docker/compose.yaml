# Throwaway servers to try transfer on, and to test it against. No port is published.
name: transfer

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-servers: &servers
  mssql: { condition: service_healthy }
  postgres: { condition: service_healthy }
  mariadb: { condition: service_healthy }

services:
  mssql:
    image: mcr.microsoft.com/mssql/server:2022-latest
    environment:
      ACCEPT_EULA: ${ACCEPT_EULA:?Set it to Y if you accept the SQL Server licence}
      MSSQL_SA_PASSWORD: ${DB_PASSWORD:?Choose a password that SQL Server finds strong}
    healthcheck:
      test: /opt/mssql-tools18/bin/sqlcmd -C -U sa -P "$$MSSQL_SA_PASSWORD" -Q "SELECT 1"
      interval: 5s
      retries: 30

  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${DB_PASSWORD}
    healthcheck:
      test: pg_isready -h 127.0.0.1
      interval: 5s
      retries: 30

  mariadb:
    image: mariadb:11.4
    environment:
      MARIADB_ROOT_PASSWORD: ${DB_PASSWORD}
    healthcheck:
      test: healthcheck.sh --connect --innodb_initialized
      interval: 5s
      retries: 30

  transfer: &transfer
    profiles: [tools]
    build: { <<: *build, target: product }
    depends_on: *servers
    environment:
      TRANSFER_SOURCE_PASSWORD: ${DB_PASSWORD}
      TRANSFER_TARGET_PASSWORD: ${DB_PASSWORD}
    volumes:
      - state:/state
      - data:/data

  serve:
    <<: *transfer
    profiles: [service]
    command: serve --max-jobs 2
    init: true
    restart: on-failure
    stop_grace_period: 2m

  test:
    profiles: [tools]
    build: { <<: *build, target: test }
    depends_on: *servers
    environment:
      TRANSFER_TEST_MSSQL_URL: mssql://sa:${DB_PASSWORD}@mssql/master?TrustServerCertificate=yes
      TRANSFER_TEST_MYSQL_URL: mysql://root:${DB_PASSWORD}@mariadb/

volumes:
  state:
  data:
