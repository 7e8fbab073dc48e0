"""`compare_rules`, its results and its candidate libraries."""
