"""Multi-arm Qini curves: gain as a function of the budget."""
