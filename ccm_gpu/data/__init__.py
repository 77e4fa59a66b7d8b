"""Reading images, tables and IRMA codes."""
