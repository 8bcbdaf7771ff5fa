"""What `oppscore init` infers from exports. No other package knows a CRM's field names."""
