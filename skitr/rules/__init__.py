"""Rule learners, one module or package each."""
