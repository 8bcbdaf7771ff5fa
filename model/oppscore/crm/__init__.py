"""The CRM as oppscore sees it: its schema, its events and the records they add up to."""
