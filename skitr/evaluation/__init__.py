"""Out-of-sample estimates of a rule's value, and hyperparameter search by value."""
