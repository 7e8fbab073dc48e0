"""AIPW scores, estimates with influence functions, intervals and tests."""
