"""What decision lists and policy trees share: clauses, text, SQL and JSON."""
