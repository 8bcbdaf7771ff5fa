"""A made-up CRM that knows why its deals are won."""
