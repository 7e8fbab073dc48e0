"""Complete, censored and missing outcomes: their parsing, records and checks."""
