"""The tracking database: what each job did. The target's ledger is the authority."""
