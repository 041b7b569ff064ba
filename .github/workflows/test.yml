name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  simulator:
    runs-on: ubuntu-24.04
    # Debian, whose packages give all four database servers.
    container: python:3.11-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test

  real-sql-server:
    runs-on: ubuntu-24.04
    container: python:3.12-bookworm
    timeout-minutes: 60
    services:
      mssql:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_SA_PASSWORD: Throwaway-${{ github.run_id }}
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -U sa -P Throwaway-${{ github.run_id }} -Q 'SELECT 1'"
          --health-interval 5s --health-retries 30
    env:
      TRANSFER_TEST_MSSQL_URL: mssql://sa:Throwaway-${{ github.run_id }}@mssql/master?TrustServerCertificate=yes
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
