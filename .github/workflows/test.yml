name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  simulator:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/test

  real-sql-server:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    services:
      mssql:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_SA_PASSWORD: Throwaway-${{ github.run_id }}
        ports:
          - 1433:1433
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -U sa -P Throwaway-${{ github.run_id }} -Q 'SELECT 1'"
          --health-interval 5s --health-retries 30
    env:
      TRANSFER_TEST_MSSQL_URL: mssql://sa:Throwaway-${{ github.run_id }}@127.0.0.1/master?TrustServerCertificate=yes
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: scripts/test
