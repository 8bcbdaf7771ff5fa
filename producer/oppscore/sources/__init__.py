"""CRM message formats, decoded into events."""
